"""The lead's sections on how well a number is predicted."""

from functools import cached_property

import numpy as np

from fedstack.arrays import Floats
from fedstack.report import charts
from fedstack.report.charts import Row, Series
from fedstack.report.findings import Findings, Results
from fedstack.report.gain import MIN_ROWS, Gain, paired_gain
from fedstack.report.markup import Section, fill, number
from fedstack.report.metrics import headline, main_model

MODELS = {
    "linear": "a weighted sum of the columns",
    "poisson": "a product of one factor per column",
    "secureboost": "boosted decision trees",
    "average": "the learners' mean",
    "voting": "the learners' median",
    "stacking": "a fitted blend of the learners",
    "alone": "XGBoost on your columns only",
}


def sections(findings: Findings, results: Results) -> list[Section]:
    judged = _Judged(findings, results)
    return [judged.answer(), judged.models(), judged.fit()]


class _Judged:
    """The models on the rows that judge them best."""

    def __init__(self, findings: Findings, results: Results) -> None:
        self.findings, self.metrics = findings, results.metrics
        self.errors, self.basis = headline(self.metrics)
        self.main, self.label = main_model(self.metrics), self.metrics["label"]
        self.held_out = bool(self.metrics["test_rows"] or findings.job["folds"])
        frame = results.predictions
        rows = (frame["split"] == "test").to_numpy() if self.metrics["test_rows"] else slice(None)
        self.actual, self.predicted, self.alone = (
            frame[name].to_numpy(dtype=float)[rows] for name in (self.label, self.main, "alone")
        )

    @cached_property
    def misses(self) -> tuple[Floats, Floats]:
        return self.actual - self.predicted, self.actual - self.alone

    def answer(self) -> Section:
        joint, alone = self.misses
        found = {
            "RMSE": paired_gain(joint**2, alone**2, power=0.5),
            "MAE": paired_gain(np.abs(joint), np.abs(alone)),
        }
        # A model that has seen the rows wins by remembering them, which no interval allows for.
        gains = {
            kind: gain if self.held_out else Gain(gain.value, None)
            for kind, gain in found.items()
            if gain
        }
        notes = {"RMSE": "large misses count more", "MAE": "the average miss"}
        rows = [
            Row(kind, gain.value, gain.in_words(), note=notes[kind], spread=gain.interval or ())
            for kind, gain in gains.items()
        ]
        chart = charts.intervals(rows, ["Error", "Cut by", "95% interval"], mark=0, percent=True)
        values = {"gain": gains.get("RMSE"), "chart": chart if rows else "", "min_rows": MIN_ROWS}
        return Section("", fill("answer.html", j=self, f=self.findings, **values))

    def models(self) -> Section:
        like = max(error["rmse"] for error in self.errors.values())
        learners = self.findings.job["learner"]
        rows = [
            Row(
                name,
                error["rmse"],
                [number(error["rmse"], like), number(error["mae"], like)],
                tone={self.main: "main", "alone": "base"}.get(name, "plain"),
                note=MODELS.get(use := learners.get(name, {}).get("use", name), use),
                spread=[fold["rmse"] for fold in self.metrics["models"][name]["folds"] if fold],
            )
            for name, error in sorted(self.errors.items(), key=lambda item: item[1]["rmse"])
        ]
        chart = charts.intervals(rows, ["Model", "RMSE", "MAE"], mark=self.errors["alone"]["rmse"])
        rounding = [
            (name, insight.rounding, _added(insight.rounding, self.errors[name]["rmse"]))
            for name, insight in self.findings.insights.items()
            if insight.rounding is not None
        ]
        body = fill("models.html", j=self, f=self.findings, chart=chart, rounding=rounding)
        return Section("Models", body)

    def fit(self) -> Section:
        ends = [self.predicted.min(), self.predicted.max()]
        edges = np.quantile(self.predicted, np.arange(1, 10) / 10)
        tenth = np.searchsorted(edges, self.predicted)
        sizes = np.bincount(tenth)
        x, y = (np.bincount(tenth, v)[sizes > 0] for v in (self.predicted, self.actual))
        sizes = sizes[sizes > 0]
        cloud = charts.scatter(
            [Series("a customer", self.predicted, self.actual)],
            "Predicted",
            f"Actual {self.label}",
            [
                Series("perfect", ends, ends, "base", "dashed"),
                Series("mean of each tenth", x / sizes, y / sizes, "partner"),
            ],
        )
        joint = self.misses[0]
        body = fill(
            "fit.html",
            j=self,
            cloud=cloud,
            histogram=charts.line(self._histograms(), "Actual minus predicted", "Customers", True),
            within=np.quantile(np.abs(joint), [0.5, 0.9, 1]),
            bias=joint.mean(),
            most=charts.MAX_POINTS,
        )
        return Section("Predictions", body)

    def _histograms(self) -> list[Series]:
        reach = max(np.quantile(np.abs(miss), 0.99) for miss in self.misses) or 1.0
        bins = int(np.clip(np.sqrt(len(self.actual)) / 1.5, 5, 41)) | 1
        x = np.repeat(np.linspace(-reach, reach, bins + 1), 2)
        joint, alone = (
            np.pad(np.repeat(np.histogram(miss, bins, (-reach, reach))[0], 2), 1) / len(miss)
            for miss in self.misses
        )
        return [Series(self.main, x, joint, kind="area"), Series("alone", x, alone, "base")]


def _added(noise: float, rmse: float) -> float | None:
    """The share by which independent noise raised an RMSE; None if it more than doubled it."""
    if not noise:
        return 0.0
    return rmse / (rmse**2 - noise**2) ** 0.5 - 1 if noise**2 < 0.75 * rmse**2 else None
