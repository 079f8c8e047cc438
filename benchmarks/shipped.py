"""Times headrace on models as they are shipped: transformers, decoders, and 8, 4 or 16 bits.

Each engine gets a new process for each model, so that its peak of memory is that model's.
"""

import contextlib
import resource
import sys

import compare
from reporting import print_table
from shipped_models import MODELS, Workload


def headrace(workload, threads):
    import headrace as hr

    graph = hr.load(workload.path)
    function = graph.function(list(workload.feed), list(graph.outputs), threads=threads)
    return lambda feeds: function(*feeds.values())


def onnxruntime(workload, threads):
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = ort.InferenceSession(workload.path, settings)
    return lambda feeds: session.run(None, feeds)


def openvino(workload, threads):
    import openvino as ov
    from openvino.properties import hint, inference_num_threads

    config = {inference_num_threads: threads, hint.inference_precision: ov.Type.f32}
    request = ov.compile_model(workload.path, "CPU", config).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


ENGINES = {engine.__name__: engine for engine in (headrace, onnxruntime, openvino)}


def load(engine, name, threads):
    compare.load(engine, name, threads, ENGINES, Workload)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    args, rows = compare.parsed_options(__doc__, MODELS, ENGINES), []
    for name in args.models:
        with compare.new_process() as builder:
            builder.submit(Workload, name).result()
    for name in args.models:
        with contextlib.ExitStack() as stack:
            processes = {x: stack.enter_context(compare.new_process()) for x in args.engines}
            times, failures = compare.measure(name, processes, args.threads, args.rounds, load)
            peaks = {engine: processes[engine].submit(peak_mib).result() for engine in times}
        name, *cells, ratio = compare.row(name, args.engines, times)
        pairs = zip(args.engines, cells, strict=True)
        rows.append(
            [name, *(f"{x} ({peaks[e]:.0f})" if e in peaks else x for e, x in pairs), ratio]
        )
        print(*failures, sep="\n", end="", file=sys.stderr)
    header = ["model", *args.engines, "headrace / fastest peer"]
    print_table(f"Milliseconds a call (peak MiB), with {args.threads} threads", header, rows)


if __name__ == "__main__":
    main()
