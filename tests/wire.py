"""Just enough of Kafka's protocol for what client libraries refuse to send. For partition 0 on a single broker."""

import socket
import struct
import time

PRODUCE, FETCH = 0, 1


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def sized(data):
    """Up to 63 bytes after their length as a varint, as records hold them."""
    assert len(data) < 64
    return bytes([2 * len(data)]) + data


def first_partition_of(topic):
    return struct.pack(">ih", 1, len(topic)) + topic.encode() + struct.pack(">ii", 1, 0)


def ask(broker, api, version, body):
    host, port = broker.rsplit(":", 1)
    request = struct.pack(">hhih", api, version, 0, -1) + body
    with socket.create_connection((host, int(port)), timeout=30) as connection, connection.makefile("rb") as reply:
        connection.sendall(struct.pack(">i", len(request)) + request)
        return reply.read(struct.unpack(">i", reply.read(4))[0])


def produce(broker, topic, value, header_name, header_value):
    no_key, one_header = b"\x01", b"\x02"
    record = sized(bytes(3) + no_key + sized(value) + one_header + sized(header_name) + sized(header_value))
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    body = struct.pack(">hhi", -1, -1, 30_000) + first_partition_of(topic) + struct.pack(">i", len(batch)) + batch
    error = ask(broker, PRODUCE, 3, body)[4 + len(first_partition_of(topic)) :][:2]
    assert error == b"\x00\x00"


def fetch(broker, topic):
    """The reply, with the partition's records as they are stored."""
    body = struct.pack(">iiiib", -1, 0, 0, 1 << 20, 0) + first_partition_of(topic) + struct.pack(">qi", 0, 1 << 20)
    return ask(broker, FETCH, 4, body)
