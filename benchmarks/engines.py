"""Each engine, set up for a workload: a function from the feed to the list of results.

All compute in float32, and take and give NumPy arrays. An engine is imported only in the process
that measures it.
"""


def headrace(workload, threads):
    import headrace as hr

    graph = hr.load(workload.folder / "model.pb")
    return graph.function([workload.source], workload.fetches, threads=threads)


def _tensorflow_with_graph(workload, threads):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf, tf.compat.v1.GraphDef.FromString((workload.folder / "model.pb").read_bytes())


def tensorflow(workload, threads):
    tf, definition = _tensorflow_with_graph(workload, threads)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    return tf.compat.v1.Session(graph=graph).make_callable(workload.fetches, [workload.source])


def xla(workload, threads):
    tf, definition = _tensorflow_with_graph(workload, threads)
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    model = whole.prune(workload.source, workload.fetches)
    jitted = tf.function(lambda feed: model(feed), jit_compile=True, autograph=False)
    compiled = jitted.get_concrete_function(tf.TensorSpec(workload.feed.shape))
    return lambda feed: [result.numpy() for result in compiled(tf.constant(feed))]


def onnxruntime(workload, threads):
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    session = ort.InferenceSession(workload.folder / "model.onnx", settings)
    return lambda feed: session.run(workload.fetches, {workload.source: feed})


def openvino(workload, threads):
    import openvino as ov
    from openvino.properties import hint, inference_num_threads

    config = {
        inference_num_threads: threads,
        hint.inference_precision: ov.Type.f32,
        hint.performance_mode: hint.PerformanceMode.LATENCY,
    }
    compiled = ov.compile_model(workload.folder / "model.onnx", "CPU", config)
    request = compiled.create_infer_request()
    return lambda feed: request.infer({0: feed}, share_inputs=True).to_tuple()


def litert(workload, threads):
    from ai_edge_litert import interpreter as lite

    interpreter = lite.Interpreter(str(workload.folder / "model.tflite"), num_threads=threads)
    interpreter.allocate_tensors()
    (source,), results = interpreter.get_input_details(), interpreter.get_output_details()

    def run(feed):
        interpreter.set_tensor(source["index"], feed)
        interpreter.invoke()
        return [interpreter.get_tensor(result["index"]) for result in results]

    return run


ENGINES = {
    engine.__name__: engine for engine in (headrace, tensorflow, xla, onnxruntime, openvino, litert)
}
