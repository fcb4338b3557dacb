"""Turns an examination into a report."""

from knngraph.checks.examination import Examination
from knngraph.checks.faults import CONSEQUENCES_AND_REMEDIES, LEAST_RECALL, run_checks
from knngraph.checks.recall import estimate
from knngraph.checks.remarks import gather_statistics, name_conventions, observe
from knngraph.checks.report import Category, Finding, Report
from knngraph.data.arrays import Array

NAMED_ROWS = 100


def judge(exam: Examination, min_recall: float | None = None) -> Report:
    subject, sample, space = exam.subject, exam.sample, exam.conventions.space
    recall = estimate(sample.ordinary, sample.outlying) if sample else None
    faults, findings = {}, []

    def find(category: Category, name: str, message: str, rows: Array) -> Finding:
        named = subject.names(rows[:NAMED_ROWS])
        return Finding(category=category, name=name, message=message, rows=named)

    least = LEAST_RECALL if min_recall is None else min_recall
    for check, failures, message, rows in run_checks(exam, recall, least):
        faults[check] = failures
        if failures:
            fault = find("fault", check, message, rows)
            fault["consequence"], fault["remedy"] = CONSEQUENCES_AND_REMEDIES[check]
            findings.append(fault)
    findings += [find("convention", *remark) for remark in name_conventions(exam)]
    findings += [find("observation", *remark) for remark in observe(exam, faults)]
    return Report(
        passed=not any(faults.values()),
        faults=faults,
        kind=subject.kind,
        metric=space.metric if space else subject.metric,
        rows=subject.n,
        degree=subject.links.width,
        knn_recall=recall if subject.kind == "knn" else None,
        search_recall=recall if subject.kind == "search" else None,
        outlying_recall=estimate(sample.outlying) if sample and sample.outlying.size else None,
        findings=findings,
        statistics=gather_statistics(exam),
    )
