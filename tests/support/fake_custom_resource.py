import copy

from tuning.host.kube.api import RefusedError


class Server:
    """One custom object, behind KubeApi's `request`."""

    node_name = "n"

    def __init__(self):
        self.object, self.calls, self.has_crd, self.failures = None, [], True, {}

    def request(self, method, path, body=None):
        self.calls.append(method)
        if method in self.failures:
            raise self.failures[method]
        if path == "nodes/n":
            return {"metadata": {"uid": "node-uid"}}
        if not self.has_crd or (path.endswith("/n") and self.object is None):
            raise RefusedError("404", 404)
        if method in ("PUT", "DELETE"):
            stated = body.get("preconditions") or body["metadata"]
            assert stated["resourceVersion"] == self.object["metadata"]["resourceVersion"]
        if method == "DELETE":
            self.object = None
        elif method != "GET":
            self.object = copy.deepcopy(body)
            self.object["metadata"].update(uid="u", resourceVersion=str(len(self.calls)))
        return copy.deepcopy(self.object)

    @property
    def writes(self):
        return [each for each in self.calls if each != "GET"]
