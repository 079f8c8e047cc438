"""From a partitioned folder of taxi trips to a file of their ids and scores.

python examples/tables/score_trips.py trips scores.parquet
"""

import collections
import sys

import headrace as hr
from headrace import prep
from train import ids, taxi, trained


def features(row):
    """Those of train.py, with the day and the hour taken from the date."""
    start = prep.calendar(row["start"])  # the file has Chicago's clock times, so no zone is needed
    codes = {"trip_start_day": start.weekday, "trip_start_hour": start.hour}
    crosses = {"payment_by_hour": prep.cross([row["payment_type"], start.hour])}
    return taxi(collections.ChainMap(codes, row)) | ids(crosses, crosses)


def main(folder, path, progress=True):
    # The model is judged as it will be used: on trips that come after all that it has seen.
    earlier, later = hr.data.split(folder, 0.2, time="start")
    g, label = trained(earlier, features, "tip", 4, progress=progress)
    metrics = [hr.metrics.Accuracy(label, "probabilities"), hr.metrics.ROC(label, "probabilities")]
    print(scores := hr.evaluate(g, later, metrics, by="payment_type"))
    rows = prep.apply(g, later, path, keep=["trip_id", "start"], progress=progress)
    print(f"{path}: {rows:,} rows")
    return scores


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
