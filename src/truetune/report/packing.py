"""What the page's script draws, as elements of the page."""

from base64 import b64encode
from dataclasses import dataclass

import numpy as np
import orjson


@dataclass(frozen=True)
class Packed:
    """A long array. It goes in as its bytes, which are written and read many times faster than its digits."""

    values: np.ndarray


def data_elements(content: object) -> list[bytes]:
    """`content` as JSON, and before it each `Packed` array that it refers to. Times go as milliseconds."""
    elements: list[bytes] = []

    def reference(packed: Packed) -> dict[str, str]:
        values, name = packed.values, f"array-{len(elements) // 3}"
        if values.dtype.kind == "M":
            values = np.where(np.isnat(values), np.nan, values.view(np.int64) // 1_000_000)
        opening = f'<script type="text/plain" id="{name}">'.encode()
        elements.extend((opening, b64encode(np.ascontiguousarray(values).data), b"</script>\n"))
        return {"type": values.dtype.str[1:], "id": name}

    text = orjson.dumps(content, reference, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS)
    # No text inside the JSON can close its <script>.
    return [
        *elements,
        b'<script type="application/json" id="drawn">',
        text.replace(b"<", b"\\u003c"),
        b"</script>\n",
    ]
