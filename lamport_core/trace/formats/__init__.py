"""The kinds of log that can be read. Each is one file here, and this is the one list of them."""

from .._blocks import Unwrapper
from . import compose, cri, docker, shiviz

# Event logs are the engine's own format. A converter turns another into the rows of a table.
CONVERTERS = {"shiviz": shiviz.read}
UNWRAPPERS: dict[str, type[Unwrapper]] = {
    "docker": docker.DockerUnwrapper,
    "cri": cri.CriUnwrapper,
    "compose": compose.ComposeUnwrapper,
}

FORMATS = ("jsonl", *CONVERTERS)
WRAPPINGS = tuple(UNWRAPPERS)
