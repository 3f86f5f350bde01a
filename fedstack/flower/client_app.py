"""The ClientApp: plays a bank. Only its name and an exit status go back to the server."""

import logging

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedstack.flower.roles import start

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    """The message's content is ignored: the node's own settings say what to run."""
    role = str(context.node_config.get("fedstack-role", ""))
    outcome = ConfigRecord({"role": role, "status": _play(role, context) if role else 0})
    return Message(RecordDict({"outcome": outcome}), reply_to=message)


def _play(role: str, context: Context) -> int:
    try:
        job, options = (str(context.node_config[f"fedstack-{key}"]) for key in ("job", "options"))
        with start("party", job, "--role", role, options=options, run_id=context.run_id) as bank:
            return bank.wait()
    except Exception:  # Flower would send its text to the server.
        logging.getLogger(__name__).exception("Cannot start %s. Check --node-config", role)
        return 2
