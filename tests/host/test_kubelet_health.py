import http.server
import threading

import pytest

from tuning.host.kubelet.health import answers


@pytest.mark.parametrize(("status", "healthy"), [(200, True), (500, False), (None, False)])
def test_only_a_good_answer_is_healthy(status, healthy):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if status and self.path == "/healthz":
                self.send_response_only(status)
                self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        config = {"healthzBindAddress": "0.0.0.0", "healthzPort": server.server_port}
        assert answers(config) is healthy
