"""Which learners a new job gets."""

from fedstack.data.table import Table


def choose_learners(lead: Table, disclose_bands: int) -> tuple[list[str], dict[str, str]]:
    """The learners that can run, and why each other one cannot."""
    objections = {"linear": "", "poisson": "", "secureboost": ""}
    if lead.label is not None and (negative := lead.label < 0).any():
        objections["poisson"] = f"the label is negative in {lead.where(negative)}"
    if not disclose_bands:
        objections["secureboost"] = (
            "it lets the lead work out each customer's band in each of the other banks' columns, "
            "so it needs their consent: --disclose-bands 8, or disclose_bands in their party "
            "files. sealedboost takes its place, and discloses no bands"
        )
        objections["sealedboost"] = ""
    chosen = [name for name, objection in objections.items() if not objection]
    return chosen, {name: objection for name, objection in objections.items() if objection}
