"""`rl serve`."""

import argparse
from contextlib import ExitStack

from rl.llm.server.hosting import listen, serving
from rl.llm.tasks import main_thread
from rl.run.signals import on_stop_signals
from rl.services.job import read_job
from rl.services.server import inference_app, task_app
from rl.services.supervisor import end_with_supervisor


def run(args: argparse.Namespace) -> int:
    end_with_supervisor()
    job = read_job(args.file, args.set)
    try:
        with on_stop_signals(), ExitStack() as exits:
            listener = exits.enter_context(listen(job.server))  # First, since a model can take minutes to load.
            app, what = task_app(job) if args.tasks else inference_app(job, exits)
            url = exits.enter_context(serving(app, listener))
            print(f"Serving {what} at {url}/{'api' if args.tasks else 'v1'}. Ctrl-C stops.", flush=True)
            while True:
                main_thread.serve(0.2)
    except KeyboardInterrupt:
        print("Stopped.", flush=True)
    return 0
