"""What only the first release's checkpoints need."""

import hashlib
from types import CodeType
from typing import Any


def fingerprint(code: CodeType) -> str:
    """How format 1 told functions apart. It saved no source, and two lambdas can have one name."""

    def text(constant: Any) -> str:
        if isinstance(constant, frozenset):
            return repr(sorted(map(repr, constant)))
        return fingerprint(constant) if isinstance(constant, CodeType) else repr(constant)

    parts = code.co_qualname, code.co_code, code.co_names, code.co_varnames, list(map(text, code.co_consts))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
