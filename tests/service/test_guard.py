import httpx

from tests.support.streams import ROLLING

ROW = {"prediction": 1}
WRITE = "/v1/streams/s/predictions"


def test_without_a_token_a_foreign_page_can_neither_write_nor_read(start):
    http = start(ROLLING).http
    for host in ("example.com", "127.0.0.1.example.com:8790", "localhost.example.com"):
        assert http.get("/v1/streams", headers={"host": host}).status_code == 403
        assert http.post(WRITE, json=ROW, headers={"host": host}).status_code == 403
    for host in ("localhost:8790", "LOCALHOST", "[::1]:8790", "127.0.0.2"):
        assert http.get("/v1/streams", headers={"host": host}).status_code == 200
    for kind in ("text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"):
        assert http.post(WRITE, content='{"prediction": 1}', headers={"content-type": kind}).status_code == 415
    preflight = http.options(WRITE, headers={"origin": "http://example.com", "access-control-request-method": "POST"})
    assert "access-control-allow-origin" not in preflight.headers
    assert http.get("/v1/streams").json() == {"items": []}


def test_with_a_token_every_route_but_the_health_checks_needs_it(start):
    service = start(ROLLING, token="writer", read_token="reader")
    service.predict("s", ROW)
    paths = service.get("/openapi.json")["paths"]
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        for path, operations in paths.items():
            for method in operations:
                statuses = [
                    http.request(
                        method,
                        path.format(stream="none" if method == "delete" else "s", id=1),
                        json=[],
                        headers=headers,
                    ).status_code
                    for headers in (
                        {},
                        {"authorization": "Bearer"},
                        {"authorization": "Bearer wrong"},
                        {"authorization": "Basic writer"},
                        {"authorization": "Bearer reader"},
                        {"authorization": "bearer writer", "host": "example.com"},
                    )
                ]
                if path.startswith("/-/"):
                    assert statuses == [200] * 6
                else:
                    assert statuses[:4] == [401] * 4, path
                    assert (statuses[4] == 403, statuses[5] in (401, 403)) == (method != "get", False), path
        assert http.get("/metrics").headers["www-authenticate"] == "Bearer"


def test_the_health_checks_answer_head(start):
    service = start(ROLLING, token="writer")
    with httpx.Client(base_url=service.url, trust_env=False) as http:
        for path in ("/-/healthy", "/-/ready"):
            assert (http.head(path).status_code, http.get(path).json()) == (200, {"status": "ok"})


def test_stray_slashes_are_ignored_and_unknown_routes_get_problem_documents(start):
    service = start(ROLLING)
    assert service.http.post(f"{service.url}/{WRITE}/", json=ROW).status_code == 200
    missing, wrong = service.http.get("/v1/nothing"), service.http.delete("/v1/streams/s/rebuild")
    assert (missing.json()["status"], wrong.json()["status"]) == (404, 405)
    assert set(wrong.headers["allow"].split(", ")) == {"GET", "HEAD", "POST"}
    assert service.metrics()['driftband_request_duration_seconds_count{route="/v1/streams/{stream}/predictions"}'] == 1


def test_the_metrics_token_opens_the_metrics_and_nothing_else(start):
    service = start(ROLLING, token="writer", metrics_token="scraper")
    for path, operations in service.get("/openapi.json")["paths"].items():
        for method in operations:
            url = path.replace("{stream}", "s")
            reply = service.http.request(method, url, json=[], headers={"authorization": "Bearer scraper"})
            assert reply.status_code == (200 if path in ("/metrics", "/-/healthy", "/-/ready") else 403), path


def test_a_request_through_a_proxy_needs_a_token(start, tmp_path):
    service = start(ROLLING)
    for header in ({"Forwarded": "for=192.0.2.1"}, {"X-Forwarded-For": "127.0.0.1"}, {"X-Real-IP": "192.0.2.1"}):
        assert service.http.post(WRITE, json=ROW, headers=header).status_code == 403
        assert "proxy" in service.http.get("/v1/streams", headers=header).json()["detail"]
        assert service.http.get("/-/ready", headers=header).status_code == 200
    service.stop()
    assert start(ROLLING, token="a").http.post(WRITE, json=ROW, headers=header).status_code == 200
