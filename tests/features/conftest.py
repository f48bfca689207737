from tests.support.fake_node import (
    bare,  # noqa: F401
    node,  # noqa: F401
)
