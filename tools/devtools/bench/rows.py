"""Every row of the table, with the project's targets."""

from collections.abc import Iterator

from bench import floors
from bench.experiment import LARGE, SMALL, Figure, Quantity
from bench.guests import DRIVERS, BarePingPong, BareStream, GuestPerftest
from bench.loop import LOOP_LINKS, Instructions, Loop, TwoLoops
from bench.overheads import IdleProgram, IdleQps, MemoryCosts, StartUp
from bench.peers import Libfabric, Ucx
from bench.perftest import AsMuchMemory, Capturing, Lossy, ManyQps, Perftest, WithEvents
from bench.rig import IWARP, LINKS, MEMIF_1500, ONE_CORE, ROCE, TRANSPORTS, VETH
from bench.sanitizing import Sanitized
from bench.verdict import Row, Target


def at_most(limit: float) -> Target:
    return Target("<=", limit)


def at_least(limit: float) -> Target:
    return Target(">=", limit)


def row(figure: Figure, baseline: Figure | None, target: Target | None = None) -> Row:
    mean = ", mean" if figure.quantity is Quantity.MEAN else ""
    return Row(figure.experiment.name + mean, figure, baseline, target)


def send_latency(link: str, transport: str, quantity: Quantity = Quantity.MEDIAN) -> Figure:
    return Perftest(link, transport, "ib_send_lat", SMALL)[quantity]


def bandwidth(link: str, transport: str, kind: type[Perftest] = Perftest) -> Figure:
    return kind(link, transport, "ib_write_bw", LARGE)[Quantity.BANDWIDTH]


def message_rate(link: str, transport: str) -> Figure:
    return Perftest(link, transport, "ib_write_bw", SMALL)[Quantity.RATE]


def speed() -> Iterator[Row]:
    for transport in TRANSPORTS:
        yield row(send_latency("memif", transport), floors.UDP_PING_PONG, at_most(0.2))
    for transport in TRANSPORTS:
        yield row(bandwidth("memif", transport), floors.MEMIF_STREAM, at_least(0.8))
        yield row(bandwidth("memif", transport), floors.TCP_STREAM, at_least(1.5))
    yield row(message_rate("memif", ROCE), floors.MEMIF_RATE, at_least(0.4))
    for transport in TRANSPORTS:
        yield row(send_latency("sockets", transport), Ucx("tag_lat", SMALL)[Quantity.MEDIAN],
                  Target("<", 1))
    yield row(bandwidth("sockets", ROCE), floors.GSO_STREAM, at_least(0.75))
    yield row(bandwidth("sockets", ROCE), Ucx("tag_bw", LARGE)[Quantity.BANDWIDTH], at_least(1.5))
    yield row(bandwidth("sockets", IWARP), floors.TCP_STREAM, at_least(0.9))
    for transport in TRANSPORTS:
        yield row(message_rate("sockets", transport), Ucx("tag_bw", SMALL)[Quantity.RATE],
                  at_least(15))


def as_people_have_it() -> Iterator[Row]:
    for transport in TRANSPORTS:
        yield row(bandwidth(MEMIF_1500, transport), floors.TCP_STREAM, at_least(1.3))
    for transport, large, small in (ROCE, 1.0, 0.22), (IWARP, 0.9, 0.6):
        for program, size, least in (("ib_write_bw", LARGE, large), ("ib_read_bw", LARGE, large),
                                     ("ib_write_bw", 4 << 10, small)):
            yield row(Perftest(VETH, transport, program, size)[Quantity.BANDWIDTH],
                      floors.VETH_STREAM, at_least(least))
    for transport in TRANSPORTS:
        yield row(WithEvents(ONE_CORE, transport, "ib_send_lat", SMALL)[Quantity.MEDIAN],
                  floors.ONE_CORE_PING_PONG, at_most(3))
        yield row(send_latency(ONE_CORE, transport), floors.ONE_CORE_PING_PONG, at_most(5))
    yield row(Perftest("sockets", IWARP, "ib_write_lat", SMALL)[Quantity.MEDIAN],
              send_latency("sockets", IWARP), at_most(1.5))


def threads() -> Iterator[Row]:
    for link in LOOP_LINKS:
        for transport in TRANSPORTS:
            for own in (False, True):
                yield row(Loop(link, transport, 2, own)[Quantity.RATE],
                          Loop(link, transport, 1)[Quantity.RATE], at_least(1.7))
                yield row(Loop(link, transport, 2, own)[Quantity.RATE],
                          TwoLoops(link, transport)[Quantity.RATE], at_least(0.75))


def instructions() -> Iterator[Row]:
    for counted, most in ((Instructions(ROCE), 1400), (Instructions(IWARP), 1800),
                          (Instructions(ROCE, 1), 3500)):
        yield row(counted[Quantity.INSTRUCTIONS], None, at_most(most))


def under_strain() -> Iterator[Row]:
    for link in LINKS:
        # Kernel TCP has no packets to drop, and the target for loss is RoCE's.
        yield row(bandwidth(link, ROCE, Lossy), bandwidth(link, ROCE), at_least(0.6))
    pairs: list[tuple[type[Perftest], type[Perftest]]] = [(ManyQps, AsMuchMemory),
                                                          (Capturing, Perftest)]
    for kind, baseline in pairs:
        for link in LINKS:
            for transport in TRANSPORTS:
                yield row(bandwidth(link, transport, kind), bandwidth(link, transport, baseline),
                          at_least(0.8))
    for transport in TRANSPORTS:
        for program, size, quantity, target in (
            ("ib_send_lat", SMALL, Quantity.MEDIAN, at_most(3)),
            ("ib_write_bw", SMALL, Quantity.RATE, at_least(0.333)),
            ("ib_write_bw", LARGE, Quantity.BANDWIDTH, at_least(0.333)),
        ):
            yield row(Sanitized("sockets", transport, program, size)[quantity],
                      Perftest("sockets", transport, program, size)[quantity], target)


def overheads() -> Iterator[Row]:
    for link in LINKS:
        idle = IdleQps(link)
        name = f"{link} RoCE, {idle.qps} idle QPs"
        yield Row(f"{name}, latency", idle[Quantity.MEDIAN_AMONG_IDLE], idle[Quantity.MEDIAN],
                  at_most(1.1))
        yield Row(f"{name}, mean latency", idle[Quantity.MEAN_AMONG_IDLE], idle[Quantity.MEAN])
        yield Row(f"{name}, memory each", idle[Quantity.MEMORY], target=Target("<", 4))
    yield Row("sockets start-up", StartUp(True)[Quantity.TIME], StartUp(False)[Quantity.TIME],
              at_most(10))


def between_guests() -> Iterator[Row]:
    for driver in DRIVERS:
        for program, size, quantity, target in (
            ("ib_write_bw", LARGE, Quantity.BANDWIDTH, at_least(1)),
            ("ib_send_lat", SMALL, Quantity.MEDIAN, at_most(1.5)),
        ):
            yield row(GuestPerftest(driver, True, program, size)[quantity],
                      GuestPerftest(driver, False, program, size)[quantity], target)
        yield row(GuestPerftest(driver, True, "ib_send_lat", SMALL)[Quantity.MEDIAN],
                  BarePingPong(driver)[Quantity.MEDIAN], at_most(1.25))
    yield row(GuestPerftest("rxe", True, "ib_write_bw", LARGE)[Quantity.BANDWIDTH],
              BareStream()[Quantity.BANDWIDTH], at_least(0.75))


def basic_marks() -> Iterator[Row]:
    """What any release must hold, however the targets above fare."""
    yield row(send_latency("memif", ROCE), floors.UDP_PING_PONG, at_most(0.4))
    yield row(send_latency("memif", IWARP), floors.TCP_PING_PONG, at_most(0.4))
    yield row(send_latency("sockets", ROCE), floors.UDP_PING_PONG, at_most(2))
    yield row(send_latency("sockets", IWARP), floors.TCP_PING_PONG, at_most(1.4))
    for transport in TRANSPORTS:
        yield row(bandwidth("memif", transport), floors.TCP_STREAM, at_least(1))
    yield row(bandwidth("sockets", ROCE), floors.GSO_STREAM, at_least(0.5))
    yield row(bandwidth("sockets", IWARP), floors.TCP_STREAM, at_least(0.7))
    for link in LINKS:
        write = Perftest(link, ROCE, "ib_write_lat", SMALL)
        yield row(write[Quantity.MEDIAN], floors.UDP_PING_PONG, at_most(10))
        yield row(write[Quantity.MEAN], floors.UDP_PING_PONG, at_most(20))


def beside_floors() -> Iterator[Row]:
    """Where a target is out of a bare program's reach too, this is what is left to gain."""
    yield row(bandwidth("memif", IWARP), floors.RING_FPDUS, at_least(0.75))
    yield row(bandwidth(MEMIF_1500, ROCE), floors.RING_WRITES_1500, at_least(0.75))
    yield row(bandwidth(MEMIF_1500, IWARP), floors.RING_FPDUS_1500, at_least(0.75))
    for program, size, floor in (("ib_write_bw", LARGE, floors.LONG_TRAINS),
                                 ("ib_read_bw", LARGE, floors.READ_TRAINS),
                                 ("ib_write_bw", 4 << 10, floors.SHORT_TRAINS)):
        yield row(Perftest(VETH, ROCE, program, size)[Quantity.BANDWIDTH], floor, at_least(0.75))
        yield row(Perftest(VETH, IWARP, program, size)[Quantity.BANDWIDTH], floors.VETH_FPDUS,
                  at_least(0.75))
    for transport in TRANSPORTS:
        yield row(send_latency("memif", transport), floors.RING_PING_PONG, at_most(1.25))
    yield row(message_rate("memif", ROCE), floors.RING_WRITES, at_least(0.75))
    yield row(bandwidth("sockets", IWARP, ManyQps), floors.MANY_CONNECTIONS, at_least(0.75))


def without_targets() -> Iterator[Row]:
    for transport in TRANSPORTS:
        yield row(send_latency("sockets", transport, Quantity.MEAN),
                  Libfabric(SMALL)[Quantity.MEAN])
    for link in LINKS:
        yield row(IdleProgram(link)[Quantity.LOAD], None)
    memory = MemoryCosts()
    yield Row("registering a page and deregistering it", memory[Quantity.REGISTRATION])
    for quantity in (Quantity.FREE, Quantity.FREE_AMONG_REGIONS, Quantity.FREE_IN_THREADS):
        yield Row(quantity.label, memory[quantity], memory[Quantity.FREE_IN_LIBC])
    yield row(floors.CACHE_LINE, None)


def sections(guests: bool) -> dict[str, list[Row]]:
    return {
        "speed": list(speed()),
        "as people have it": list(as_people_have_it()),
        "beside floors": list(beside_floors()),
        "threads": list(threads()),
        "instructions": list(instructions()),
        "strain": list(under_strain()),
        "overheads": list(overheads()),
        "guests": list(between_guests()) if guests else [],
        "basic marks": list(basic_marks()),
        "no target": list(without_targets()),
    }
