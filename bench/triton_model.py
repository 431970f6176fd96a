"""The digit reader in ONNX Runtime. Triton's Python back end imports this; as a program, it serves by PyTriton."""

import os
import sys
from typing import Any

import numpy as np
import onnxruntime


def open_session() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(os.environ["BENCH_MODEL"], options)


class TritonPythonModel:
    def initialize(self, _: Any) -> None:
        import triton_python_backend_utils

        self.utils, self.session = triton_python_backend_utils, open_session()

    def execute(self, requests: list[Any]) -> list[Any]:
        results = [self.session.run(None, {"picture": request.inputs()[0].as_numpy()}) for request in requests]
        return [self.utils.InferenceResponse([self.utils.Tensor("scores", scores)]) for (scores,) in results]


def serve(port: int) -> None:
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    session = open_session()
    config = TritonConfig(http_address="127.0.0.1", http_port=port, allow_grpc=False, allow_metrics=False)
    with Triton(config=config) as triton:
        triton.bind(
            "digits",
            lambda requests: [{"scores": session.run(None, {"picture": r["picture"]})[0]} for r in requests],
            inputs=[Tensor(name="picture", dtype=np.float32, shape=(1, 1, 8, 8))],
            outputs=[Tensor(name="scores", dtype=np.float32, shape=(1, 10))],
            config=ModelConfig(batching=False),
        )
        triton.serve()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
