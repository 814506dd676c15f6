"""An unexpected exception in the fast path is logged and answered once. The request is not run again."""

import sys

from tests.support.processes import run_service, wait_until

CRASHING_SERVER = """
from item2vec.app.core.service import RecommendationService
from item2vec.cli.main import main

def raise_error(self, snapshot, request, roles, may_block):
    print("serve_list called", flush=True)
    raise RuntimeError(request.item_ids[0])

RecommendationService.serve_list = raise_error
main()
"""


def test_a_crash_gives_a_500_and_a_log_line_without_the_requests_content(trained):
    command = [sys.executable, "-c", CRASHING_SERVER, "serve", "--store", trained, "--port", 0]
    with run_service(None, command=command) as client:
        response = client.get("/similar/private-id")
        assert (response.status_code, response.json()["status"]) == (500, 500)
        assert client.get("/health/live").is_success
        wait_until(lambda: '"event":"crash"' in client.process.log())
        log = client.process.log()
    assert log.count("serve_list called") == 1
    assert "private-id" not in log
