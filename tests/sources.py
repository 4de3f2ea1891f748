"""Running generated text so that `nd.jit` finds its source. Without that it compiles nothing."""

import hashlib
import linecache


def compiled(text):
    name = f"<generated {hashlib.sha1(text.encode()).hexdigest()}>"
    linecache.cache[name] = (len(text), None, f"{text}\n".splitlines(keepends=True), name)
    return compile(text, name, "exec")


def defined(text, scope):
    """Run the text in a scope, and return that."""
    exec(compiled(text), scope)
    return scope
