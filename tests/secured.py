"""An Apache Kafka node with TLS, SASL and ACLs, which the workers of one run share."""

import fcntl
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from harness import ROOT, TIMEOUT, wait_until
from issuer import AUDIENCE, write_signing_key
from servers import Broker, free_ports

PASSWORD = "hunter2 #=\\é"
# Java's settings would need the other one escaped.
PLAIN_PASSWORD = "hunter2"
# In the order of their ports. "astray" advertises the port after its own, where nobody listens.
# "oidc" has clients log in again as their tokens expire, and "brief" every two seconds.
LISTENERS = {
    "plaintext": "PLAINTEXT",
    "controller": "PLAINTEXT",
    "tls": "SSL",
    "mutual": "SSL",
    "sasl": "SASL_PLAINTEXT",
    "sasl_tls": "SASL_SSL",
    "oidc": "SASL_SSL",
    "brief": "SASL_PLAINTEXT",
    "astray": "PLAINTEXT",
}
KINDS = {"topic": ResourceType.TOPIC, "group": ResourceType.GROUP, "transactional id": ResourceType.TRANSACTIONAL_ID}


def write_certificates(folder):
    """The authority has signed the node's and the client's. The stranger has signed its own."""

    def openssl(*arguments):
        subprocess.run(["openssl", *arguments], cwd=folder, check=True, capture_output=True)

    def issue(name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        openssl("req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *flags)

    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:false"]
    issue("authority")
    issue("stranger")
    issue("node", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", *signed)
    openssl("pkcs8", "-topk8", "-in", "client.key", "-passout", f"pass:{PASSWORD}", "-out", "encrypted.key")
    (folder / "keystore.pem").write_text((folder / "node.key").read_text() + (folder / "node.pem").read_text())


def write_node(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_certificates(folder)
    write_signing_key(folder)
    ports = dict(zip(LISTENERS, free_ports(len(LISTENERS) + 1), strict=False))
    advertised = {name: port + (name == "astray") for name, port in ports.items()}
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    settings = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()).upper(),
        "advertised.listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in advertised.items()).upper(),
        "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in LISTENERS.items()).upper(),
        "num.network.threads": 1,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "authority.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.sasl_tls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_tls.scram-sha-512.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.sasl_tls.plain.sasl.jaas.config": login.format("plain.Plain", f'user_admin="{PLAIN_PASSWORD}"'),
        "listener.name.oidc.ssl.client.auth": "required",
        "listener.name.oidc.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oidc.oauthbearer.sasl.jaas.config": login.format("oauthbearer.OAuthBearer", ""),
        "listener.name.oidc.oauthbearer.sasl.server.callback.handler.class": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
        "listener.name.oidc.oauthbearer.connections.max.reauth.ms": 600_000,
        # The default of this release checks neither the signature nor the claims.
        "sasl.oauthbearer.jwt.validator.class": "org.apache.kafka.common.security.oauthbearer.BrokerJwtValidator",
        "sasl.oauthbearer.jwks.endpoint.url": (folder / "jwks.json").as_uri(),
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.clock.skew.seconds": 0,
        "listener.name.brief.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.brief.plain.sasl.jaas.config": login.format("plain.Plain", f'user_admin="{PLAIN_PASSWORD}"'),
        "listener.name.brief.plain.connections.max.reauth.ms": 2000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # The tests set up and watch without a name.
        "super.users": "User:ANONYMOUS;User:CN=client;User:admin",
    }
    (folder / "extra.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (folder / "port").write_text(str(ports["plaintext"]))


class SecuredBroker(Broker):
    """The node that `write_node` has set out in `folder`. It is started unless it runs."""

    def __init__(self, folder):
        self.folder, self.port = folder, int((folder / "port").read_text())
        self.ports = range(self.port, self.port + len(LISTENERS) + 1)
        self.address = self.listener("plaintext")
        self.variables = os.environ | {"LOCAL_KAFKA_PORT": str(self.port), "LOCAL_KAFKA_DIR": str(folder)}
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={(folder / 'jwks.json').as_uri()}"
        self.variables["JAVA_TOOL_OPTIONS"] = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} {allowed}"
        self.start()
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 2})
        self.add_user("admin")

    def listener(self, name):
        return f"127.0.0.1:{self.port + list(LISTENERS).index(name)}"

    @property
    def log(self) -> str:
        return (self.folder / "kafka.log").read_text(errors="replace")

    def add_user(self, name):
        for mechanism in [ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512]:
            credential = UserScramCredentialUpsertion(name, ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            self.admin.alter_user_scram_credentials([credential])[name].result(TIMEOUT)

        def is_known():
            answer = self.admin.describe_user_scram_credentials([name])[name]
            return not answer.exception(TIMEOUT) and len(answer.result().scram_credential_infos) == 2

        wait_until(is_known, f"the user {name}")

    def allow(self, user, rights):
        """Each right is an operation, a kind of resource, a name, and whether that is a prefix."""
        bindings = {
            AclBinding(
                KINDS[kind],
                name,
                ResourcePatternType.PREFIXED if is_prefix else ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[re.sub(r"\B(?=[A-Z])", "_", operation).upper()],
                AclPermissionType.ALLOW,
            )
            for operation, kind, name, is_prefix in rights
        }
        for creation in self.admin.create_acls(list(bindings)).values():
            creation.result(TIMEOUT)
        anything = ResourceType.ANY, None, ResourcePatternType.ANY
        theirs = AclBindingFilter(*anything, f"User:{user}", None, AclOperation.ANY, AclPermissionType.ANY)
        wait_until(lambda: bindings <= set(self.admin.describe_acls(theirs).result(TIMEOUT)), f"the rights of {user}")


@contextmanager
def shared_broker(folder):
    """The first process to come starts the node, and the last to leave stops it."""

    @contextmanager
    def alone():
        with folder.with_suffix(".turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield

    with folder.with_suffix(".users").open("w") as users:
        with alone():
            if not (folder / "pid").exists():
                write_node(folder)
            broker = SecuredBroker(folder)
            fcntl.flock(users, fcntl.LOCK_SH)
        try:
            yield broker
        finally:
            with alone(), suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_UN)
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                broker.close()
                fcntl.flock(users, fcntl.LOCK_UN)


def documented_rights(role, pipeline):
    """The role's rows in the manual's table of ACLs."""
    table = (ROOT / "docs/security.md").read_text().split("## ACLs")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("| ")]
    return [
        (operation, kind, pipeline.topics[name] if kind == "topic" else name, on.startswith("the prefix"))
        for who, operation, kind, on in rows
        if who.strip("`") == role
        for name in re.findall("`(.+?)`", on.replace("<group>", pipeline.group))
    ]
