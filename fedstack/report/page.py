"""A bank's report, as one HTML page: which sections it has, and in what order."""

from fedstack.report import classification, clustering, regression
from fedstack.report.disclosure import disclosure
from fedstack.report.findings import Findings
from fedstack.report.insights import importance, training
from fedstack.report.markup import Section, fill, listed, page
from fedstack.report.running import cost, notes

#: By the job's task: the sections that open the lead's report, the answer first.
TASKS = {"regression": regression.sections, "classification": classification.sections}


def render(findings: Findings) -> str:
    sections: list[Section | None]
    if findings.segments:
        subtitle = f"on segments of the customers of {listed(findings.job['parties'])}"
        sections = [*clustering.sections(findings, findings.segments), disclosure(findings)]
    elif findings.results:
        subtitle = f"the lead, with {listed(findings.holders)}"
        opening = TASKS[findings.job["task"]](findings, findings.results)
        sections = [*opening, importance(findings), training(findings), disclosure(findings)]
    else:
        subtitle = f"a feature holder for {findings.job['lead']}"
        answer = Section("", fill("holder.html", f=findings))
        sections = [answer, disclosure(findings), importance(findings)]
    sections += [cost(findings), notes(findings)]
    return page(f"Report for {findings.role}", subtitle, sections)
