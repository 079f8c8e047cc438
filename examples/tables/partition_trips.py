"""Writes the taxi trips as a warehouse keeps them: Parquet files with ids and dates, by year.

python examples/tables/partition_trips.py chicago_taxi.csv trips
"""

import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv


def main(path, folder):
    trips = csv.read_csv(path, convert_options=csv.ConvertOptions(strings_can_be_null=True))
    start = trips["trip_start_timestamp"].cast(pa.timestamp("s"))
    columns = {name: trips[name] for name in trips.column_names if "trip_start" not in name}
    added = {"trip_id": [f"{n:06}" for n in range(len(trips))], "start": start}
    table = pa.table(added | columns | {"year": pc.year(start)})
    pq.write_to_dataset(
        table, folder, partition_cols=["year"], existing_data_behavior="delete_matching"
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
