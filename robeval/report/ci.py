"""A verdict in the forms that CI systems read."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

from robeval.runs import views
from robeval.runs.files import write_atomically
from robeval.runs.gate import Verdict
from robeval.spec.text import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#\n]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")


def write_junit(verdict: Verdict, path: Path) -> None:
    counts = {"tests": str(len(verdict.rows)), "failures": str(sum(not row.passed for row in verdict.rows))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="robeval", errors="0", skipped="0")
    for row in verdict.rows:
        case = ElementTree.SubElement(suite, "testcase", classname="robeval.gate", name=printable(row.name))
        message = printable(f"measured {row.measured}; required {row.required}")
        if row.passed:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            # GitLab shows a failure's text, and others its message.
            details = f"\nClasses that fell: {'; '.join(row.classes)}\nTo see examples: {verdict.examples_command}"
            ElementTree.SubElement(case, "failure", message=message).text = message + printable(details)
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def append_github_summary(verdict: Verdict) -> None:
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    view = views.gate([row._asdict() for row in verdict.rows], verdict.confident)
    lines = [f"### robeval: {_escaped(verdict.run.record['model']['name'])}", "", f"**{verdict.last_line}**", ""]
    lines += ["| " + " | ".join(map(_escaped, cells)) + " |" for cells in (view.header, *view.rows)]
    lines.insert(5, "|" + "---|" * len(view.header))
    lines.append("")
    fallen = [row for row in verdict.rows if row.classes]
    lines += [f"- {_escaped(row.name)} fell on: {_escaped('; '.join(row.classes))}" for row in fallen]
    lines += [f"- Warning: {_escaped(check.cause)}" for check in verdict.run.checks]
    with Path(path).open("a", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n\n")


def _escaped(text: str) -> str:
    """As character references, which no Markdown dialect reads as markup."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", printable(text))
