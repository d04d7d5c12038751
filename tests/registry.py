"""A stand-in for a schema registry, written from the documentation of Confluent's API, and Avro by fastavro."""

import base64
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
from protoc import compile_protos

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
NO_ROUTE = 404, "HTTP 404 Not Found"
GUID_BITS = 0x0A1B2C3D_4E5F_4A6B_8C7D_123456789ABC


class Registry(ThreadingHTTPServer):
    """While `fault` is "closed" it hangs up, and while it is an error's code and message it answers with those."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}/registry"
        # Not from 1, so that an id is neither a version nor the same in both byte orders.
        self.schemas, self.next_id = {}, 0x0102
        # Of the contexts but the default, by subject and id.
        self.in_contexts = {}
        self.subjects, self.soft_deleted, self.requests = {}, set(), []
        self.fault = self.credentials = self.tls = None
        self.read_only = False
        self.accepts_token = None
        # Requests hang while this is clear.
        self.awake = threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def add(self, subject, schema, references=(), **more):
        """The schema's id. `references` are subjects that are named after their one version's type."""
        stored = {"schema": schema if "schemaType" in more else json.dumps(schema, separators=(",", ":")), **more}
        if references:
            stored["references"] = [{"name": name, "subject": name, "version": 1} for name in references]
        return self.store(subject, stored)

    def store(self, subject, stored):
        self.next_id += 1
        self.schemas[self.next_id] = stored
        self.subjects.setdefault(subject, []).append(self.next_id)
        return self.next_id

    def parsed(self, schema_id, named):
        stored = self.schemas[schema_id]
        for reference in stored.get("references", []):
            if reference["name"] not in named:
                self.parsed(self.subjects[reference["subject"]][0], named)
        return fastavro.parse_schema(json.loads(stored["schema"]), named, _ignore_default_error=True)

    def write(self, schema_id, datum):
        value = io.BytesIO()
        fastavro.schemaless_writer(value, self.parsed(schema_id, {}), datum)
        return header(schema_id) + value.getvalue()

    def read(self, record):
        """A record's datum, by a schema of its topic's subject."""
        value = io.BytesIO(record.value())
        [schema_id] = [n for n in self.subjects[f"{record.topic()}-value"] if record.value().startswith(header(n))]
        value.seek(5)
        datum = fastavro.schemaless_reader(value, self.parsed(schema_id, {}))
        assert value.read() == b""
        return datum

    def answer(self, method, path, query, body):
        """An object, or an error's code and message."""
        match method, path:
            # The id is a Java int, and the web framework refuses any other before the registry sees it.
            case "GET", ["registry", "schemas", "ids", number] if int(number) < 2**31:
                for (subject, own_id), stored in self.in_contexts.items():
                    if own_id == int(number) and [subject.split(":")[2]] == query.get("subject"):
                        return stored | {"subject": subject}
                return self.formatted(int(number), query)
            case "GET", ["registry", "schemas", "guids", guid]:
                return self.formatted(uuid.UUID(guid).int ^ GUID_BITS, query)
            case "GET", ["registry", "subjects", subject, "versions", version]:
                if subject not in self.subjects or (subject in self.soft_deleted and query.get("deleted") != ["true"]):
                    return 40401, f"Subject '{subject}' not found."
                return self.version(subject, self.subjects[subject][int(version) - 1])
            case "POST", ["registry", "subjects", subject]:
                if subject not in self.subjects:
                    return 40401, f"Subject '{subject}' not found."
                same = self.find(subject, body)
                return self.version(subject, same) if same else (40403, "Schema not found")
            case "POST", ["registry", "subjects", subject, "versions"]:
                if self.read_only:
                    return 40301, f"User is denied operation Write on Subject: {subject}"
                return self.version(subject, self.find(subject, body) or self.store(subject, body))
        return NO_ROUTE

    def find(self, subject, wanted):
        def content(stored):
            return stored["schema"] if stored.get("schemaType") == "PROTOBUF" else json.loads(stored["schema"])

        return next((n for n in self.subjects.get(subject, []) if content(self.schemas[n]) == content(wanted)), None)

    def formatted(self, schema_id, query):
        if (stored := self.schemas.get(schema_id)) is None:
            return 40403, f"Schema {schema_id} not found"
        if query.get("format") == ["serialized"] and "message " in stored["schema"]:
            file = compile_protos({"schema.proto": stored["schema"]}).file[-1]
            return stored | {"schema": base64.b64encode(file.SerializeToString()).decode()}
        return stored

    def version(self, subject, schema_id):
        version, guid = self.subjects[subject].index(schema_id) + 1, str(uuid.UUID(int=schema_id ^ GUID_BITS))
        return self.schemas[schema_id] | {"subject": subject, "id": schema_id, "guid": guid, "version": version}

    def get_request(self):
        connection, client = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, client

    def handle_error(self, *_):
        """Clients are killed in the middle of requests."""

    def close(self):
        self.awake.set()
        self.shutdown()
        self.server_close()


def header(schema_id):
    return b"\0" + schema_id.to_bytes(4, "big")


def basic(credentials):
    return base64.b64encode(credentials.encode()).decode()


class Request(BaseHTTPRequestHandler):
    def serve(self):
        registry, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        registry.requests.append(f"{self.command} {url.path}")
        registry.awake.wait()
        if (fault := registry.fault) == "closed":
            return
        if fault:
            answer = fault
        elif registry.credentials and self.headers["Authorization"] != f"Basic {basic(registry.credentials)}":
            answer = 401, "Unauthorized"
        elif registry.accepts_token and not registry.accepts_token(self.headers["Authorization"].split("Bearer ")[1]):
            answer = 401, "Unauthorized"
        elif body and self.headers.get_all("Content-Type") != [MEDIA_TYPE]:
            answer = 415, "HTTP 415 Unsupported Media Type"
        else:
            path = [unquote(step) for step in url.path.split("/")[1:]]
            answer = registry.answer(self.command, path, parse_qs(url.query), body and json.loads(body))
        status = 200
        if isinstance(answer, tuple):
            status, answer = int(str(answer[0])[:3]), {"error_code": answer[0], "message": answer[1]}
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", MEDIA_TYPE)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass
