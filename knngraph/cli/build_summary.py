"""The closing summary of a build, as text."""

from typing import Any

MEANING_OF_KIND = {
    "search": "search (edges chosen for navigation; --kind knn gives the nearest rows)",
    "knn": "knn (each row's nearest rows)",
}


def render_summary(summary: dict[str, Any], output: str) -> str:
    outlying = summary["outlying_recall"]
    lines = {
        "kind": MEANING_OF_KIND[summary["kind"]],
        "size": "{rows:,} rows of {dimensions:,} dimensions, degree {degree}".format(**summary),
        "metric": summary["metric"],
        "device": "{device} ({hardware})".format(**summary),
        "algorithm": "{algo}; {exact_rows:,} rows solved exactly".format(**summary),
        "short rows": "{short_rows:,} completed by a wider search".format(**summary),
        "kNN recall": _recall(summary["knn_recall"]),
        "outlying rows": outlying and f"{summary['outlying_rows']:,}, recall {_recall(outlying)}",
        "seconds": ", ".join(f"{stage} {time:.2f}" for stage, time in summary["seconds"].items()),
        "audit": "passed",  # a graph that fails is never written
    }
    table = (f"  {name:<15}{text}" for name, text in lines.items() if text)
    return "\n".join([f"Wrote {output}", *table])


def _recall(recall: dict[str, float]) -> str:
    return "{mean:.4f} (95% interval {low:.4f} to {high:.4f})".format(**recall)
