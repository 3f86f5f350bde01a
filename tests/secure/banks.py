"""Runs one function at every bank, as threads beside a real aggregator."""

from fedstack.secure.operations import Secure
from fedstack.secure.service import serve
from fedstack.settings.job import Job
from tests.net.mesh import run_roles


def make_job(banks=2, **settings):
    parties = {f"bank_{letter}": {} for letter in "abcd"[:banks]}
    return Job.parse({"lead": "bank_a", "learners": ["linear"], "parties": parties} | settings, "")


def jointly(work, folder, banks=2, **settings):
    job = make_job(banks, **settings)

    def role(network):
        if network.me == "aggregator":
            return serve(network, job)
        secure = Secure(network, job)
        result = work(secure)
        secure.finish()
        return result

    return run_roles(job.roles, role, folder)
