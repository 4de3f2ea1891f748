"""Checks programs in another process, so that a crash or a hang is only a failed program."""

import faulthandler
import multiprocessing
import pkgutil
import traceback

from .comparing import Verdict, check

# Each program leaves its machine code behind, so a worker is replaced after this many.
PROGRAMS_PER_WORKER = 500


def serve(connection, decorator_name):
    faulthandler.enable()
    decorator = pkgutil.resolve_name(decorator_name)
    connection.send("ready")
    while True:
        program = connection.recv()
        try:
            verdict = check(program, decorator)
        except Exception as error:
            kind = f"{type(error).__name__} outside a call"
            verdict = Verdict(kind=kind, difference=traceback.format_exc())
        connection.send(verdict)


class Worker:
    """A process that applies the decorator of a name such as "ndfuse:jit"."""

    def __init__(self, decorator_name, timeout):
        self.decorator_name, self.timeout = decorator_name, timeout
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, self.decorator_name), daemon=True
        )
        self.process.start()
        theirs.close()
        self.served = 0
        try:
            self.connection.recv()
        except EOFError:
            raise RuntimeError(f"the worker could not load {self.decorator_name}") from None

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def check(self, program):
        if not self.process or self.served == PROGRAMS_PER_WORKER:
            self.stop()
            self.start()
        self.served += 1
        try:
            self.connection.send(program)
            if self.connection.poll(self.timeout):
                return self.connection.recv()
            verdict = Verdict(kind="hang", difference=f"No answer in {self.timeout} s.")
        except (EOFError, ConnectionError):
            self.process.join(self.timeout)
            verdict = Verdict(kind="crash", difference=f"Exit status {self.process.exitcode}.")
        self.stop()
        return verdict
