"""Options. Those that only tune ONNX Runtime are kept and have no effect; those that change a model are refused."""

from collections.abc import Callable
from enum import IntEnum

from ._errors import unsupported


class Choice(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class GraphOptimizationLevel(Choice):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(Choice):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(Choice):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(Choice):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(Choice):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class AllocatorSettings:
    """Stands for OrtMemoryInfo and OrtArenaCfg. The daemon has its own memory."""

    def __init__(self, *_: object, **__: object) -> None:
        pass


def look_up(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry with the key {key}")
    return entries[key]


class SessionOptions:
    def __init__(self) -> None:
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.enable_profiling = self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.inter_op_num_threads = self.intra_op_num_threads = 0
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.optimized_model_filepath, self.profile_file_prefix = "", "onnxruntime_profile_"
        self.fixed_dimensions: dict[tuple[str, str], int] = {}  # by ("name" or "denotation", its text)
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return look_up(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        self.fixed_dimensions["name", name] = length

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int) -> None:
        self.fixed_dimensions["denotation", denotation.lower()] = length

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, *_: object) -> None:
        raise unsupported("add_initializer(); save the weights with the model")

    def add_external_initializers(self, *_: object) -> None:
        raise unsupported("add_external_initializers(); save the weights with the model")

    def add_external_initializers_from_files_in_memory(self, *_: object) -> None:
        raise unsupported("add_external_initializers_from_files_in_memory(); save the weights with the model")

    def register_custom_ops_library(self, path: str) -> None:
        raise unsupported(f"libraries of custom operators, such as {path}")


class RunOptions:
    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False
        self.interrupts: list[Callable[[], None]] = []  # one for each run under way
        self._terminate = False
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        if value:
            for interrupt in self.interrupts.copy():
                interrupt()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return look_up(self._entries, key)

    def add_active_adapter(self, *_: object) -> None:
        raise unsupported("LoRA adapters")
