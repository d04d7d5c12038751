"""Protobuf's own compiler, and the classes of what it has compiled."""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import Message


def compile_protos(sources: dict[str, str]) -> FileDescriptorSet:
    """The last of these files, with all that it imports."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in sources.items():
            Path(folder, name).write_text(source)
        flags = ["-I.", "--include_imports", "--descriptor_set_out=all.desc", list(sources)[-1]]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=folder, check=True)
        return FileDescriptorSet.FromString(Path(folder, "all.desc").read_bytes())


def message_class(files: FileDescriptorSet, name: str) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
