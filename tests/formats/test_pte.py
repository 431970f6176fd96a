"""ExecuTorch programs in the daemon. tests/conformance/pte/fixtures.py says what each file in data/pte holds."""

import unittest

import numpy as np
from support.daemon import POLICIES, SOURCE, Daemon, run
from support.probe import Probe
from support.pte_cases import Case

DATA = SOURCE / "tests/data/pte"
WITHOUT_ANSWERS = ("loop-stray-view", "random", "unsupported")


def fixture(name):
    return Case.from_fixture(DATA / f"{name}.pte")


def program(name):
    return (DATA / f"{name}.pte").read_bytes()


def failure(files, **settings):
    """Why the program m.pte does not load."""
    with Daemon({"models": {"m": {"path": "m.pte", **settings}}}, files) as daemon:
        return daemon.refusal("wait", "m")


class Answers(unittest.TestCase):
    def check_all(self, env):
        names = sorted({path.stem for path in DATA.glob("*.pte")}.difference(WITHOUT_ANSWERS))
        cases = {name: fixture(name) for name in names}
        self.assertGreater(len(cases), 30)
        models = {key: entry for name, case in cases.items() for key, entry in case.models(name).items()}
        with Daemon({"workers": 1, "models": models}, env=env) as daemon:
            for name, case in cases.items():
                with self.subTest(name):
                    case.check(daemon, name)

    def test_every_fixture_gives_its_recorded_answers(self):
        self.check_all({})

    def test_so_it_does_without_the_optional_passes(self):
        self.check_all({"XNND_UNOPTIMISED": "1"})

    def test_several_delegates_run_under_every_policy_and_lock_only_where_it_says(self):
        case = fixture("several-delegates")
        self.assertGreater(program("several-delegates").count(b"XH00"), 1)
        models = {key: entry for policy in POLICIES for key, entry in case.models(policy, sharing=policy).items()}
        with Probe() as probe, Daemon({"workers": 2, "models": models}, env=probe.env) as daemon:
            for policy in POLICIES:
                with self.subTest(policy):
                    before = probe.counts()
                    result = daemon.json("bench", f"{policy}.forward", "--requests", 300, "--clients", 4)
                    case.check(daemon, policy)
                    locks, heap_calls = np.subtract(probe.counts(), before)
                    self.assertEqual((result["errors"], heap_calls), (0, 0))
                    self.assertEqual(locks > 0, policy in ("per_model", "global"))

    def test_a_plain_request_starts_from_the_buffers_initial_values(self):
        case = fixture("buffers")
        with Daemon({"workers": 1, "models": case.models("m")}) as daemon:
            for _ in range(2):
                case.check(daemon, "m")

    def test_the_methods_of_a_file_are_one_model_for_its_workspace(self):
        case = fixture("two-methods")
        with Daemon({"workers": 2, "models": case.models("m", sharing="per_model")}) as daemon:
            case.check(daemon, "m")
            (workspace,) = daemon.json("stats")["workspaces"]
        self.assertCountEqual(workspace["models"], ["m.encode", "m.forward"])

    def test_a_constant_method_has_a_scalar_output(self):
        config = {"models": {"m": {"path": str(DATA / "two-methods.pte"), "method": "get_width"}}}
        with Daemon(config) as daemon:
            (width,) = daemon.infer("m")
        self.assertEqual((width.dtype, width.shape, width), (np.int64, (), 4))


class WeightFiles(unittest.TestCase):
    """`wrong` has the same names and sizes as `right`. Each folder is tried by its path, and by `xnnctl load`."""

    case, right = fixture("external-weights"), (DATA / "external-weights.ptd").read_bytes()
    wrong = right[:-4] + np.float32(1000).tobytes()

    def check(self, files, refusal=None, link=None, **settings):
        with Daemon({"workers": 1, "models": {}}, files) as daemon:
            path = daemon.write(link or "m.pte", program("external-weights")).with_name("m.pte")
            if link:
                path.symlink_to(link)
            daemon.configure({"workers": 1, "models": {"named.forward": {"path": "m.pte", **settings}}})
            passed = "named" if settings else "passed"
            for name, command in ("named", ["reload"]), (passed, ["load", f"{passed}.forward", path]):
                if settings and refusal and command[0] == "load":
                    break  # the failed reload left no settings for it
                if refusal:
                    self.assertRegex(daemon.refusal(*command), refusal)
                else:
                    daemon.ctl(*command)
                    self.case.check(daemon, name)

    def test_the_programs_own_file_comes_first(self):
        self.check({"a.ptd": self.wrong, "m.ptd": self.right, "z.ptd": b"not even read"})
        self.check({"a.ptd": self.wrong, "m.ptd": self.wrong, "v2.ptd": self.right}, link="v2.pte")
        with self.assertRaisesRegex(AssertionError, "is off by"):
            self.check({"m.ptd": self.wrong})

    def test_a_file_of_another_name_is_used_only_if_it_is_alone_with_the_program(self):
        self.check({"weights.ptd": self.right})
        self.check({"a.ptd": self.right, "b.ptd": self.right}, '"weights" setting')
        self.check({"weights.ptd": self.right, "other.pte": b""}, '"weights" setting')
        self.check({"a.ptd": self.wrong, "a.pte": b""}, "in no .ptd file beside the program")

    def test_the_setting_names_files_that_must_agree(self):
        files = {"a.ptd": self.wrong, "b.ptd": self.right, "c.ptd": self.right, "m.ptd": self.wrong}
        self.check(files, weights="b.ptd")
        self.check(files, weights=["b.ptd", "c.ptd"])
        self.check(files, "a.ptd and b.ptd both have weights named", weights=["a.ptd", "b.ptd"])
        self.check(files, "d.ptd: No such file", weights="d.ptd")

    def test_a_reload_chooses_the_file_that_a_restart_would(self):
        files = {"m.pte": program("external-weights"), "weights.ptd": self.wrong}
        with Daemon({"workers": 1, "models": {"m.forward": {"path": "m.pte"}}}, files) as daemon:
            self.assertEqual(daemon.json("reload")["loaded"], [])
            daemon.write("m.ptd", self.right)
            self.assertEqual(daemon.json("reload")["loaded"], ["m.forward"])
            self.case.check(daemon, "m")


class Refusals(unittest.TestCase):
    def test_all_unsupported_operators_are_in_one_message(self):
        self.assertIn("not supported: aten::lgamma.out; aten::erfinv.out", failure({"m.pte": program("unsupported")}))
        unknown_loop = program("loop").replace(b"executorch_prim::eq", b"executorch_prim::ge")
        self.assertIn("jumps other than those of cond, map and scan", failure({"m.pte": unknown_loop}))

    def test_a_loop_that_the_exporter_broke_is_refused_with_the_way_out(self):
        self.assertIn("remove_view_copy=False", failure({"m.pte": program("loop-stray-view")}))

    def test_an_index_counts_from_the_end_only_where_it_does_in_pytorch(self):
        x, _ = fixture("guards").side(0, "in")
        with Daemon({"models": fixture("guards").models("m")}) as daemon:
            with self.assertRaisesRegex(AssertionError, "an index is out of range"):
                daemon.infer("m.forward", x, np.int64([-1]))

    def test_inspection_lists_the_operators_inside_and_outside_delegates(self):
        printed = run("xnnd", "--inspect", DATA / "several-delegates.pte").stdout
        for name in ("XNNDepthwiseConv2d", "aten::native_group_norm.out", "[1, 3, 8, 8]"):
            self.assertIn(name, printed)

    def test_another_backend_is_named_with_the_way_out(self):
        names = {b"CoreMLBackend": "Core ML", b"QnnBackend": "Qualcomm QNN", b"VulkanBackend": "Vulkan", b"New": "New"}
        for backend, name in names.items():
            other = program("several-delegates").replace(b"XnnpackBackend", backend.ljust(14, b"\0"))
            message = failure({"m.pte": other})
            self.assertIn(f"not supported: the {name} backend (export again with partitioner=[Xnnpack", message)
            self.assertEqual(message.count("backend"), 1)
        other = program("several-delegates").replace(b"aten::native_group_norm", b"cortex_m::quantized_add")
        self.assertIn("the Cortex-M backend", failure({"m.pte": other}))

    def test_later_formats_are_refused(self):
        good = program("several-delegates")
        self.assertIn("format is ET13", failure({"m.pte": good.replace(b"ET12", b"ET13")}))
        self.assertIn("another format than XN00 and XN01", failure({"m.pte": good.replace(b"XN01", b"XN02")}))

    def test_a_missing_method_lists_the_others(self):
        message = failure({"m.pte": program("two-methods")}, method="decode")
        self.assertIn('no method "decode"; set "method" to one of: encode, forward, get_width', message)

    def test_missing_weights_are_named(self):
        self.assertIn("are in no .ptd file beside the program", failure({"m.pte": program("external-weights")}))

    def test_inputs_that_the_export_did_not_allow_for_are_refused(self):
        models = fixture("dynamic-xnnpack").models("sizes") | fixture("scalars").models("scalars")
        x, n, gain, flag = fixture("scalars").side(0, "in")
        with Daemon({"models": models}) as daemon:
            self.assertEqual(daemon.infer("sizes.forward", np.ones((1, 64, 3), np.float32))[0].shape, (128, 2))
            with self.assertRaisesRegex(AssertionError, r"input 0: .*\[1, 65, 3\].* at most \[1, 64, 3\]"):
                daemon.infer("sizes.forward", np.ones((1, 65, 3), np.float32))
            with self.assertRaisesRegex(AssertionError, "input 2: it is 3, but the export fixed it at 1.5"):
                daemon.infer("scalars.forward", x, n, 2 * gain, flag)


if __name__ == "__main__":
    unittest.main()
