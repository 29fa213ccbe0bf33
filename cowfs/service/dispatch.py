"""From a request to its answer."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from cowfs.capture.guards import Guards
from cowfs.errors import CowfsError
from cowfs.service import reports, runs
from cowfs.service.context import Caller, Message, Progress, Site
from cowfs.service.rollbacks import roll_back
from cowfs.store.folder import lock_store
from cowfs.store.store import Store


def answer(site: Site, request: Message, caller: Caller, report_progress: Callable[[Message], None]) -> Message:
    try:
        match request["op"]:
            case "status":
                return reports.store_report(site)
            case "log":
                return reports.log_report(site)
            case "show":
                return reports.step_report(site, request["step"])
            case "mark":
                return runs.make_mark(site, request["name"], caller)
            case "begin_run":
                run, step = runs.begin_run(site, request, caller)
                return {"run": run.id, "step": step.id}
            case "end_run":
                return runs.end_run(site, request)
            case "rollback":
                with Progress(report_progress) as progress:
                    return roll_back(site, request, caller, progress)
    except OSError as error:
        raise CowfsError(
            f"cannot use the store {site.store.path}: {error.strerror}; check its disk and try again"
        ) from error
    raise CowfsError(f"the running daemon does not know '{request['op']}'; unmount and mount again to upgrade it")


def answer_unmounted(path: str, request: Message, report_progress: Callable[[Message], None]) -> Message:
    """Serve one request in this process. Raises StoreBusyError if the store is open elsewhere."""
    with ExitStack() as cleanup:
        fd = lock_store(path, create=request["op"] in ("begin_run", "mark"))
        cleanup.callback(os.close, fd)
        guards = Guards()
        guards.hide(os.fsencode(path))
        site = cleanup.enter_context(closing(Site(Store(path, fd), [], guards)))
        return answer(site, request, Caller(os.geteuid(), os.getpid()), report_progress)
