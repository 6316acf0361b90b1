"""The native loop that every thread of the pool runs.

Units of work are numbered by tickets that only grow. The open phase's tickets are dealt evenly, so that a
thread reads long streams of memory. It takes its own in shrinking shares, and then what others have left.
Whoever finishes the last of them opens the next phase. So a barrier waits for work and never for a thread:
one that is asleep or has lost its core holds up nobody unless it was at work.
"""

from stoker.devices.cpu.jit.builder import Builder, Variable
from stoker.devices.cpu.jit.kernel import kernel
from stoker.devices.cpu.jit.types import I32, I64, U8, Layout
from stoker.devices.cpu.jit.values import Pointer, Record, Value, maximum, minimum
from stoker.system.cores import MAX_THREADS

FOREVER = -1
_SPINS = 20_000  # about half a millisecond: longer than Python takes between two steps

# Fields that different threads write at the same time have a cache line of their own. Apple's are longest.
_LINE_WORDS = 16
BOARD = Layout(
    taken=I64[_LINE_WORDS * MAX_THREADS],  # of each thread's tickets, the first that nobody has taken
    finished=I64[_LINE_WORDS],  # how many tickets are done
    open=I64,  # the ticket after the open phase's last
    base=I64,  # its first ticket
    phase=I64,  # the address of its first call
    following=I64,  # of the call after its last
    running=I64[4],
    end=I64,  # the address after the plan's last call
    threads=I64,
    abort=I64,
    brake=I64,  # the address of another such flag, which belongs to this run
    scratch=I64,
    scratch_bytes=I64,  # for each thread
    leading=I64,  # a lock, held while a thread of its own leads
    PyThread_acquire_lock_timed=I64,  # Python's own locks work on every system, and need no GIL
    PyThread_release_lock=I64,
    PyThread_start_new_thread=I64[7],
    asleep=I64[MAX_THREADS],
    locks=I64[MAX_THREADS],
)
CALL = Layout(kernel=I64, arguments=I64, units=I64, times=I64, ends_phase=I64)


@kernel
def lead(k: Builder) -> None:
    """The caller's part: opens the first phase, works, and returns when the plan is done."""
    board = k.array("board", U8).record(BOARD)
    callers_mode = _float_mode(k)
    _set_float_mode(k, None)
    _open_next_phase(k, board)
    _work(k, board, k.constant(I64, 0))
    _set_float_mode(k, callers_mode)
    with k.when(k.integer("launched") > 0):
        k.call(board["PyThread_release_lock"][0], board["leading"][0])


@kernel
def launch(k: Builder) -> None:
    """Starts `lead` on a thread of its own or, if the system has none to give, runs it here."""
    board = k.array("board", U8).record(BOARD)
    entry, arguments = k.integer("entry"), k.integer("arguments")
    _acquire(k, board, board["leading"][0], k.constant(I64, FOREVER))
    with k.when(k.call(board["PyThread_start_new_thread"][0], entry, arguments).equals(-1)):
        k.call(entry, arguments)


@kernel
def join(k: Builder) -> None:
    """Waits for a launched `lead`. To wait without a limit is also to ask it to abort."""
    board, microseconds = k.array("board", U8).record(BOARD), k.integer("microseconds")
    with k.when(microseconds.equals(FOREVER)):
        board["abort"].exchange(1)
    with k.when(_acquire(k, board, board["leading"][0], microseconds)):
        k.call(board["PyThread_release_lock"][0], board["leading"][0])


@kernel
def serve(k: Builder) -> None:
    """A worker's whole life."""
    board, seat = k.array("board", U8).record(BOARD), k.integer("seat")
    _set_float_mode(k, None)
    _work(k, board, seat)


def _work(k: Builder, board: Record, seat: Value) -> None:
    def may_return() -> Value:
        return seat.equals(0) & board["running"].atomic_load().equals(0)

    spins, seen = k.variable(I64), k.variable(I64)

    def offer() -> tuple[Value, Value]:
        stop = board["open"].atomic_load()
        return (stop > seen.value) & (seat < board["threads"].atomic_load()), stop

    with k.repeat() as leave_if:
        leave_if(may_return())
        available, stop = offer()
        with k.when(available):
            spins.value, seen.value = k.constant(I64, 0), stop
            base, threads = board["base"].atomic_load(), board["threads"].atomic_load()
            # Only while the phase is unfinished are those two certain to be its own.
            with k.when((board["finished"].atomic_load() < stop) & (seat < threads)):
                _work_on_phase(k, board, seat, threads, base, stop)
        with k.when(~available):
            _pause(k)
            spins.value += 1
            with k.when(spins.value > _SPINS):
                spins.value = k.constant(I64, 0)
                asleep = board["asleep"] + seat
                asleep.exchange(1)
                # Work that came before the flag was up woke nobody. If a waker has lowered the flag
                # since, it releases the lock, and that release must be consumed.
                wait = Variable(~(offer()[0] | may_return()))
                with k.when(~wait.value):
                    wait.value = asleep.exchange(0).equals(0)
                with k.when(wait.value):
                    _acquire(k, board, board["locks"][seat], k.constant(I64, FOREVER))


def _work_on_phase(k: Builder, board: Record, seat: Value, threads: Value, base: Value, stop: Value) -> None:
    turn = k.variable(I64)
    with k.repeat() as stop_looking_if:
        owner, done = (seat + turn.value) % threads, k.variable(I64)
        low, high = (base + (stop - base) * place // threads for place in (owner, owner + 1))
        taken = board["taken"] + owner * _LINE_WORDS
        with k.repeat() as leave_if:
            before = taken.atomic_load()
            first = maximum(before, low)
            leave_if(first >= high)
            count = (high - first + 2) // 3
            with k.when(taken.compare_exchange(before, first + count)):
                with k.when(~_aborted(board)):
                    _run_tickets(k, board, seat, first, count)
                done.value += count
        with (
            k.when(done.value > 0),
            k.when((board["finished"].atomic_add(done.value) + done.value).equals(stop)),
        ):
            _open_next_phase(k, board)
        turn.value += 1
        stop_looking_if(turn.value.equals(threads) | (board["open"].atomic_load() > stop))


def _run_tickets(k: Builder, board: Record, seat: Value, first: Value, count: Value) -> None:
    scratch = board["scratch"][0].pointer_to(U8) + seat * board["scratch_bytes"][0]
    address, unit = Variable(board["phase"][0]), Variable(first - board["base"][0])
    with k.repeat() as leave_if:
        call = address.value.pointer_to(U8).record(CALL)
        units = _units(call)
        begin, end = maximum(unit.value, 0), minimum(unit.value + count, units)
        with k.when(begin < end):
            k.call(call["kernel"][0], call["arguments"][0], begin, end, scratch)
        unit.value -= units
        leave_if(unit.value + count <= 0)
        address.value += CALL.size


def _open_next_phase(k: Builder, board: Record) -> None:
    # Once the phase is open, others may finish the plan: read the board before, not after.
    threads = board["threads"][0]
    address, tickets = Variable(board["following"][0]), k.variable(I64)
    with k.repeat() as stop_looking_if:
        stop_looking_if(address.value.equals(board["end"][0]) | _aborted(board))
        board["phase"][0] = address.value
        with k.repeat() as leave_if:
            call = address.value.pointer_to(U8).record(CALL)
            tickets.value += _units(call)
            address.value += CALL.size
            leave_if(call["ends_phase"][0] > 0)
        stop_looking_if(tickets.value > 0)
    with k.when(tickets.value > 0):
        board["following"][0] = address.value
        board["base"].exchange(board["open"][0])
        board["open"].atomic_add(tickets.value)
    with k.when(tickets.value.equals(0)):
        board["running"].exchange(0)
    with k.loop(0, threads) as seat:
        asleep = board["asleep"] + seat
        with k.when(asleep.atomic_load() > 0), k.when(asleep.exchange(0) > 0):
            k.call(board["PyThread_release_lock"][0], board["locks"][seat])


def _aborted(board: Record) -> Value:
    return (board["abort"].atomic_load() | board["brake"][0].pointer_to(I64).atomic_load()) > 0


def _acquire(k: Builder, board: Record, lock: Value, microseconds: Value) -> Value:
    return k.call(board["PyThread_acquire_lock_timed"][0], lock, microseconds, k.constant(I32, 0)).equals(1)


def _units(call: Record) -> Value:
    return call["units"][0].pointer_to(I64)[0] * call["times"][0]


def _pause(k: Builder) -> None:
    if k.target.machine.is_x86:
        _system_call(k, "llvm.x86.sse2.pause")
    elif k.target.machine.is_arm:  # `yield` takes no time on most cores; a barrier does
        _system_call(k, "llvm.aarch64.isb", k.constant(I32, 15))


def _float_mode(k: Builder) -> Value:
    if k.target.machine.is_x86:
        cell = Pointer(k.listing, I32, k.listing.cell("i32"))
        _system_call(k, "llvm.x86.sse.stmxcsr", cell)
        return cell[0]
    if k.target.machine.is_arm:
        k.listing.declare("llvm.aarch64.get.fpcr", "i64", [])
        return Value(k.listing, I64, k.listing.assign("call i64 @llvm.aarch64.get.fpcr()"))
    return k.constant(I64, 0)


def _set_float_mode(k: Builder, mode: Value | None) -> None:
    """None is IEEE's: round to nearest, keep denormals. Some libraries leave another on a thread."""
    if k.target.machine.is_x86:
        cell = Pointer(k.listing, I32, k.listing.cell("i32"))
        cell[0] = 0x1F80 if mode is None else mode
        _system_call(k, "llvm.x86.sse.ldmxcsr", cell)
    elif k.target.machine.is_arm:
        _system_call(k, "llvm.aarch64.set.fpcr", k.constant(I64, 0) if mode is None else mode)


def _system_call(k: Builder, name: str, *operands: Value | Pointer) -> None:
    k.listing.declare(name, "void", [str(operand).split()[0] for operand in operands])
    k.listing.emit(f"call void @{name}({', '.join(map(str, operands))})")
