"""A pytest plugin that runs a seeded sample of coremltools' own op tests through our `predict`.

    PYTHONPATH=tests pytest -p support.coremltools_ops --pyargs coremltools.converters.mil.mil.ops.tests \\
        -c /dev/null --verdicts verdicts.jsonl

A test counts if it asks for a prediction. Each gets one line of JSON, with its verdict.
"""

import gc
import json
import os
import random
import re
import warnings
import zlib
from collections import Counter
from functools import cache

import numpy as np
import pytest

import anetools

TOLERANCE = 0.01  # of the largest expected value
SUITE = "coremltools.converters.mil.mil.ops.tests"
APART = {
    r"iOS15.*TestCropResize::test_builder_to_backend_smoke": "its normalised box is [2, 2, 1, 1]; MIL allows 0 to 1",
    r"TestScatter::test_ios17_invalid_indices.*validate_indices=False": "it expects what MIL calls undefined",
    r"TestElementwiseUnary::test_builder_to_backend_smoke.*mode=atan]": "Apple's own program is off by up to 0.033",
}
"""The tests that no faithful emulator can pass, and why."""


def pytest_addoption(parser):
    parser.addoption("--verdicts", required=True, help="the file to write")
    parser.addoption("--cases", type=int, default=2000, help="the size of the sample")
    parser.addoption("--each", type=int, help="at most so many cases of one test function")
    parser.addoption("--partition", default="coreml")


def pytest_configure(config):
    os.environ["PYMIL_TEST_TARGETS"] = "mlprogram"
    config.pluginmanager.register(Sample(config.option))


class Wrong(AssertionError):
    pass


def compare(name, found, expected, mismatches=0.0):
    """`mismatches` is the share of elements that the test itself lets differ."""
    if not isinstance(found, np.ndarray):
        if found != expected:
            raise Wrong(f"{name}: found {found}, expected {expected}")
        return
    expected = np.asarray(expected, np.float64)
    if (found.shape or (1,)) != (expected.shape or (1,)):
        raise Wrong(f"{name}: found shape {found.shape}, expected {expected.shape}")
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    is_close = np.isclose(found.astype(np.float64), expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)
    if np.mean(~is_close) > mismatches:
        error = np.abs(found - expected).reshape(is_close.shape)[~is_close].max()
        raise Wrong(f"{name}: {np.sum(~is_close)} of {found.size} are off, by up to {error:.3g} of {largest:.3g}")


class Sample:
    def __init__(self, options):
        import coremltools as ct
        from coremltools.converters.mil import testing_utils

        self.options, self.counted, self.has_predicted = options, Counter(), False
        self.theirs, self.load = testing_utils, cache(self._load)
        self.file = open(options.verdicts, "w", buffering=1)  # noqa: SIM115  (for the whole session)
        ct.models.utils._macos_version = lambda: (15, 2)
        ct.models.MLModel.predict = lambda model, data, state=None: self.load(model).predict(data, state)
        ct.models.MLModel.make_state = lambda model: self.load(model).make_state()
        testing_utils.compare_backend = self.compare_backend

    def _load(self, model):
        if model.get_spec().WhichOneof("Type") != "mlProgram":
            pytest.skip("the neuralNetwork format")
        self.has_predicted = True
        with warnings.catch_warnings(action="ignore"):
            return anetools.load(model, partition=self.options.partition)

    def compare_backend(self, mlmodel, input_key_values, expected_outputs, state=None, allow_mismatch_ratio=0.0, **_):
        try:
            found = self.theirs.run_core_ml_predict(mlmodel, input_key_values, state)
        except anetools.AneError as error:
            if "invalid_indices" in self.item.name and "ind" in str(error):  # they expect a refusal in Core ML's words
                raise RuntimeError("Error computing NN outputs") from error
            raise
        for name, expected in expected_outputs.items():
            compare(name, self.theirs._get_coreml_out_from_dict(found, name), expected, allow_mismatch_ratio)
        return found

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        random.Random(0).shuffle(items)

    def pytest_runtestloop(self, session):
        tried = Counter()
        gc.freeze()  # each conversion collects garbage, and would walk through all the tests
        for item in session.items:
            tried[item.function] += 1
            if self.counted.total() < self.options.cases and tried[item.function] <= (self.options.each or np.inf):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return True

    def pytest_runtest_setup(self, item):
        seed = zlib.crc32(item.name.encode())
        random.seed(seed)
        np.random.seed(seed)
        pytest.importorskip("torch").manual_seed(seed)
        self.item, self.has_predicted = item, False
        self.load.cache_clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        """Our own report, without the traceback, which takes longer to make than the test."""
        error = call.excinfo.value if call.excinfo else None
        if call.when == "call" and self.has_predicted and not isinstance(error, pytest.skip.Exception):
            verdict = "right" if error is None else "refused" if isinstance(error, anetools.AneError) else "wrong"
            test, why = "::".join([*item.path.parts[-2:], item.nodeid.split("::", 1)[1]]), f"{error!r:.400}"
            if error and (pattern := next((each for each in APART if re.search(each, test)), None)):
                verdict, why = "apart", APART[pattern]
            self.counted[verdict] += 1
            print(json.dumps({"test": test, "verdict": verdict, "why": why if error else ""}), file=self.file)
        outcome = "passed" if error is None else "failed"
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, error and type(error).__name__, call.when)
