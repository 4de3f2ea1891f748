"""The native half of the thread pool, as LLVM assembly. None of it needs the GIL.

`run(pool, caller, program, frame)` executes a whole plan. A program is a table of 64-bit words: the
number of launches, then for each its kernel, a count, and that many triples, each of which stands
for `frame[first] + frame[second] + third`: its number of tasks, and its arguments. It takes scratch
memory from the slot `caller`, and returns early, and non-zero, if a launch sets `gave_up` there.
That is slot 0 for whoever holds the engine's lock.

`share(pool, kernel, arguments, tasks, scratch)` runs one launch. Any thread may call it at any
time: one caller at a time gets the workers, and the others run their tasks alone.

The pool is an array of 128-byte slots, one for each thread; slot 0 is the caller's. Each thread
gets a contiguous range of tasks, so that it touches the same memory in one kernel after another,
and steals from the other ranges when its own is done. A worker's state moves between idle, posted,
running and asleep. The caller withdraws a post that nobody picked up, so it never waits for a
worker to begin. Workers sleep on CPython's own locks, which exist wherever Python does.
"""

import ctypes

from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning

IDLE, POSTED, RUNNING, ASLEEP, STOP, STOPPED = range(6)


class Slot(ctypes.Structure):
    """The caller's slot also describes the current job, which has a `crew` of so many threads.

    That slot's `state` is `RUNNING` while there is a job.
    """

    _fields_ = [
        (name, ctypes.c_int64)
        for name in (
            *("next", "end", "scratch", "pool", "lock", "number", "arguments", "threads"),
            *("state", "kernel", "acquire", "release", "give_way", "gave_up", "missed", "crew"),
        )
    ]


def _at(slot: str, field: str) -> str:
    return f"getelementptr i8, ptr %{slot}, i64 {getattr(Slot, field).offset}"


def _slot(number: str) -> str:
    return f"getelementptr [{ctypes.sizeof(Slot)} x i8], ptr %pool, i64 %{number}"


def _read(name: str, type: str, slot: str, field: str = "") -> str:
    return f"%{name}.at = {_at(slot, field or name)}\n%{name} = load {type}, ptr %{name}.at"


def assembly(target: Target) -> str:
    pause = "call void @llvm.x86.sse2.pause()" if target.is_x86 else ""
    return f"""
declare void @llvm.x86.sse2.pause()

define internal void @drain(ptr %pool, ptr %own, ptr %scratch) nounwind {{
entry:
  {_read("threads", "i64", "pool", "crew")}
  {_read("kernel", "ptr", "pool")}
  {_read("arguments", "ptr", "pool")}
  {_read("number", "i64", "own")}
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%more, %leave]
  %shifted = add i64 %number, %visited
  %which = urem i64 %shifted, %threads
  %slot = {_slot("which")}
  {_read("end", "i64", "slot")}
  br label %claim
claim:
  %task = atomicrmw add ptr %slot, i64 1 monotonic
  %got = icmp slt i64 %task, %end
  br i1 %got, label %execute, label %leave
execute:
  call void %kernel(ptr %arguments, i64 %task, ptr %scratch)
  br label %claim
leave:
  %more = add i64 %visited, 1
  %again = icmp slt i64 %more, %threads
  br i1 %again, label %visit, label %done
done:
  ret void
}}

define void @work(ptr %own) nounwind {{
entry:
  {_read("pool", "ptr", "own")}
  {_read("lock", "ptr", "own")}
  {_read("scratch", "ptr", "own")}
  {_read("acquire", "ptr", "pool")}
  {_read("give_way", "ptr", "pool")}
  %state = {_at("own", "state")}
  br label %poll
poll:
  %spins = phi i64 [%spun, %wait], [%spun, %yield],
    [0, %entry], [0, %start], [0, %finish], [0, %tire], [0, %sleep]
  %seen = load atomic i64, ptr %state acquire, align 8
  switch i64 %seen, label %wait [i64 {POSTED}, label %start i64 {STOP}, label %stop]
wait:
  {pause}
  %spun = add i64 %spins, 1
  %round = and i64 %spun, {tuning.SPINS_PER_YIELD - 1}
  %eager = icmp ne i64 %round, 0
  br i1 %eager, label %poll, label %yield
yield:
  call i32 %give_way()
  %patient = icmp slt i64 %spun, {tuning.SPINS}
  br i1 %patient, label %poll, label %tire
tire:
  %dozing = cmpxchg ptr %state, i64 {IDLE}, i64 {ASLEEP} acq_rel acquire
  %dozed = extractvalue {{i64, i1}} %dozing, 1
  br i1 %dozed, label %sleep, label %poll
sleep:
  call i32 %acquire(ptr %lock, i32 1)
  br label %poll
start:
  %taking = cmpxchg ptr %state, i64 {POSTED}, i64 {RUNNING} acq_rel acquire
  %taken = extractvalue {{i64, i1}} %taking, 1
  br i1 %taken, label %finish, label %poll
finish:
  call void @drain(ptr %pool, ptr %own, ptr %scratch)
  store atomic i64 {IDLE}, ptr %state release, align 8
  br label %poll
stop:
  store atomic i64 {STOPPED}, ptr %state release, align 8
  ret void
}}

; Give a worker a new state, and wake it if it sleeps.
define void @post(ptr %pool, ptr %slot, i64 %new) nounwind {{
entry:
  %state = {_at("slot", "state")}
  %old = atomicrmw xchg ptr %state, i64 %new acq_rel
  %asleep = icmp eq i64 %old, {ASLEEP}
  br i1 %asleep, label %wake, label %done
wake:
  {_read("release", "ptr", "pool")}
  {_read("lock", "ptr", "slot")}
  call void %release(ptr %lock)
  br label %done
done:
  ret void
}}

define void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, ptr %scratch) nounwind {{
entry:
  %job = {_at("pool", "state")}
  %several = icmp sgt i64 %tasks, 1
  br i1 %several, label %ask, label %alone
ask:
  %asking = cmpxchg ptr %job, i64 {IDLE}, i64 {RUNNING} seq_cst seq_cst
  %granted = extractvalue {{i64, i1}} %asking, 1
  br i1 %granted, label %count, label %alone
count:
  {_read("threads", "i64", "pool")}
  %helped = icmp sgt i64 %threads, 1
  br i1 %helped, label %together, label %unhelped
unhelped:
  store atomic i64 {IDLE}, ptr %job release, align 8
  br label %alone
alone:
  %task = phi i64 [0, %entry], [0, %ask], [0, %unhelped], [%task.next, %alone]
  call void %kernel(ptr %arguments, i64 %task, ptr %scratch)
  %task.next = add i64 %task, 1
  %more = icmp slt i64 %task.next, %tasks
  br i1 %more, label %alone, label %finished
finished:
  ret void
together:
  %kernel.at = {_at("pool", "kernel")}
  %arguments.at = {_at("pool", "arguments")}
  %crew.at = {_at("pool", "crew")}
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store i64 %threads, ptr %crew.at
  {_read("give_way", "ptr", "pool")}
  {_read("missed", "i64", "pool")}
  %owed = add i64 %missed, %tasks
  %many = icmp sge i64 %tasks, {tuning.WAKE_FROM_TASKS}
  %overdue = icmp sge i64 %owed, {tuning.WAKE_AFTER_TASKS}
  %enough = or i1 %many, %overdue
  %left = select i1 %enough, i64 0, i64 %owed
  store i64 %left, ptr %missed.at
  br label %deal
deal:
  %dealt = phi i64 [0, %together], [%dealt.next, %deal]
  %from = phi i64 [0, %together], [%to, %deal]
  %dealt.next = add i64 %dealt, 1
  %scaled = mul i64 %tasks, %dealt.next
  %to = udiv i64 %scaled, %threads
  %hand = {_slot("dealt")}
  %hand.end = {_at("hand", "end")}
  store i64 %from, ptr %hand
  store i64 %to, ptr %hand.end
  %dealing = icmp slt i64 %dealt.next, %threads
  br i1 %dealing, label %deal, label %invite
invite:
  %guest = phi i64 [1, %deal], [%guest.next, %invited]
  %guest.slot = {_slot("guest")}
  %guest.state = {_at("guest.slot", "state")}
  %guest.seen = load atomic i64, ptr %guest.state monotonic, align 8
  %awake = icmp ne i64 %guest.seen, {ASLEEP}
  %needed = icmp slt i64 %guest, %tasks
  %rousable = and i1 %enough, %needed
  %wanted = or i1 %awake, %rousable
  br i1 %wanted, label %send, label %invited
send:
  call void @post(ptr %pool, ptr %guest.slot, i64 {POSTED})
  br label %invited
invited:
  %guest.next = add i64 %guest, 1
  %inviting = icmp slt i64 %guest.next, %threads
  br i1 %inviting, label %invite, label %join
join:
  call void @drain(ptr %pool, ptr %pool, ptr %scratch)
  br label %collect
collect:
  %worker = phi i64 [1, %join], [%worker.next, %collected]
  %slot = {_slot("worker")}
  %state = {_at("slot", "state")}
  cmpxchg ptr %state, i64 {POSTED}, i64 {IDLE} acq_rel acquire
  br label %poll
poll:
  %spins = phi i64 [0, %collect], [%spun, %wait], [0, %yield]
  %seen = load atomic i64, ptr %state acquire, align 8
  %busy = icmp eq i64 %seen, {RUNNING}
  br i1 %busy, label %wait, label %collected
wait:
  {pause}
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, {tuning.SPINS_PER_YIELD}
  br i1 %patient, label %poll, label %yield
yield:
  call i32 %give_way()
  br label %poll
collected:
  %worker.next = add i64 %worker, 1
  %collecting = icmp slt i64 %worker.next, %threads
  br i1 %collecting, label %collect, label %done
done:
  store atomic i64 {IDLE}, ptr %job release, align 8
  ret void
}}

define i32 @run(ptr %pool, ptr %caller, ptr %program, ptr %frame) nounwind {{
entry:
  {_read("scratch", "ptr", "caller")}
  %launches = load i64, ptr %program
  %first = getelementptr i64, ptr %program, i64 1
  br label %launch
launch:
  %left = phi i64 [%launches, %entry], [%left.next, %launched]
  %header = phi ptr [%first, %entry], [%word.next, %launched]
  %fields = load [2 x i64], ptr %header
  %address = extractvalue [2 x i64] %fields, 0
  %count = extractvalue [2 x i64] %fields, 1
  %kernel = inttoptr i64 %address to ptr
  %words = getelementptr i64, ptr %header, i64 2
  %mark = call ptr @llvm.stacksave()
  %numbers = alloca i64, i64 %count
  %arguments = getelementptr i64, ptr %numbers, i64 1
  br label %bind
bind:
  %bound = phi i64 [0, %launch], [%bound.next, %bind]
  %word = phi ptr [%words, %launch], [%word.next, %bind]
  %parts = load [3 x i64], ptr %word
  %a.place = extractvalue [3 x i64] %parts, 0
  %b.place = extractvalue [3 x i64] %parts, 1
  %c = extractvalue [3 x i64] %parts, 2
  %a.at = getelementptr i64, ptr %frame, i64 %a.place
  %b.at = getelementptr i64, ptr %frame, i64 %b.place
  %a = load i64, ptr %a.at
  %b = load i64, ptr %b.at
  %ab = add i64 %a, %b
  %abc = add i64 %ab, %c
  %argument = getelementptr i64, ptr %numbers, i64 %bound
  store i64 %abc, ptr %argument
  %word.next = getelementptr i64, ptr %word, i64 3
  %bound.next = add i64 %bound, 1
  %binding = icmp slt i64 %bound.next, %count
  br i1 %binding, label %bind, label %launched
launched:
  %tasks = load i64, ptr %numbers
  call void @share(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, ptr %scratch)
  call void @llvm.stackrestore(ptr %mark)
  %left.next = sub i64 %left, 1
  {_read("gave_up", "i64", "caller")}
  %unfinished = icmp sgt i64 %left.next, 0
  %willing = icmp eq i64 %gave_up, 0
  %again = and i1 %unfinished, %willing
  br i1 %again, label %launch, label %done
done:
  store i64 0, ptr %gave_up.at
  %status = trunc i64 %gave_up to i32
  ret i32 %status
}}

declare ptr @llvm.stacksave()
declare void @llvm.stackrestore(ptr)
"""
