"""Talks to a process's HTTP server, and holds each reply against schemas/openapi.json."""

import http.client
import json
import re
from contextlib import closing
from typing import NamedTuple

import jsonschema
from harness import ROOT, TIMEOUT, wait_until
from referencing import Registry, Resource

OPENAPI = json.loads((ROOT / "schemas" / "openapi.json").read_text())
SCHEMAS = Registry().with_resources(
    (path.name, Resource.from_contents(json.loads(path.read_text()))) for path in ROOT.glob("schemas/*.schema.json")
)


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def check_against_openapi(method, path, reply):
    if operation := OPENAPI["paths"].get(path.split("?")[0], {}).get(method.lower()):
        described = operation["responses"].get(str(reply.status))
        if described is None:
            described = OPENAPI["components"]["responses"]["Refusal"]
            assert "default" in operation["responses"] and f"{reply.status}: " in described["description"], reply
        kind = reply.headers.get_content_type()
        body = reply.json if kind == "application/json" else reply.text
        schema = described["content"][kind]["schema"] | {"components": OPENAPI["components"]}
        jsonschema.Draft202012Validator(schema, registry=SCHEMAS).validate(body)


class Server:
    """Starts a process of the pipeline on a free port, and waits until it is ready."""

    def __init__(self, pipeline, roles, host="127.0.0.1", waits=True, **settings):
        # Tests poll faster than people click.
        pipeline.settings["http"] = {"listen": f"{host}:0", "requests_per_second": 10_000} | settings
        if not pipeline.partitions("input"):
            pipeline.create("input")
        self.pipeline, self.process = pipeline, pipeline.start(roles)
        self.process.wait_for_log("listening on")
        self.port = int(re.search(r"listening on http://\S+:(\d+)", self.process.log)[1])
        self.origin = f"http://127.0.0.1:{self.port}"
        wait_until(lambda: not waits or self.get("/readyz").status == 200, "readiness")

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read().decode())
        check_against_openapi(method, path, reply)
        return reply

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def post(self, path, body, **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        return self.request("POST", path, body, **{"content_type": "application/json"} | headers)

    def show(self, text):
        """The result for one more message, once the console would get it."""
        result = self.pipeline.tag(text)
        wait_until(lambda: result["id"] in self.get("/v1/results").text, "the result to be served")
        return result

    def names_added(self):
        """The keys on the kb topic."""
        return [record.key().decode() for record in self.pipeline.read_to_end("kb")]
