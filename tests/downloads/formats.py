import json

import pyarrow
import pyarrow.parquet


def write_format_1(rows, path, **facts):
    """A download as the first release stored it."""
    table = pyarrow.Table.from_pandas(rows, preserve_index=False)
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"truetune": json.dumps(facts | {"format": 1})}), path
    )
