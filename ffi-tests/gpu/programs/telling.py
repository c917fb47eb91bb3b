"""How the Python programs tell the runner a value, as common.h does for the others."""

import hashlib
import json


def tell(**values: object) -> None:
    print("TELL", json.dumps(values), flush=True)


def tell_digest(*parts: bytes) -> None:
    tell(digest=hashlib.sha256(b"".join(parts)).hexdigest())


def tell_kernel(name: str, count: int) -> None:
    tell(**{f"kernel:{name}": count})
