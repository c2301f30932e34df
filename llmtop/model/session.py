"""Hands each record to the server or GPU that it is about."""

import math
from collections import deque
from collections.abc import Callable, Mapping

from llmtop import records as rec
from llmtop.model.crashes import check_vanished
from llmtop.model.gpu.assignment import GpuUse
from llmtop.model.gpu.card import MAX_GAP_S, Gpu
from llmtop.model.hangs.watch import HangWatch
from llmtop.model.host_readings import read_gpus_at_work, read_host
from llmtop.model.launches.demand_loads import RouterLoads
from llmtop.model.log_events import caught_up, read_event
from llmtop.model.server import Retention, Server
from llmtop.model.sweep import SweepLog
from llmtop.model.watch_changes import read_watch_change
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.gpu_sample import GpuSample

MAX_SERVERS = 256
MAX_GPUS = 64


class Session:
    """All the servers and GPUs of a run.

    `on_change` is called as soon as a log entry gives a server something new to be judged on.
    """

    def __init__(self, retention: Retention, on_change: Callable[[Server], None]) -> None:
        self.now: float | None = None
        self.live = False
        self.axes: dict[str, rec.LogAxis] = {}
        self.marks: list[rec.Mark] = []
        # Only a run of `llmtop bench` has one.
        self.sweep: SweepLog | None = None
        self.gpus: dict[tuple[str, str], Gpu] = {}
        self.gpu_status: dict[str, rec.Status] = {}
        self.skipped_servers = False
        self._retention = retention
        self._on_change = on_change
        self._watching_since: float | None = None
        # The groups whose router has listed its models. One that it lists later was loaded while we watched.
        self._listed: set[str] = set()
        self._servers: dict[tuple[str, str, str], Server] = {}
        self._gpu_use: dict[Server, GpuUse] = {}
        self._hang_watches: dict[Server, HangWatch] = {}
        self._first_service: dict[str, str] = {}
        self._router_loads: dict[tuple[str, str], RouterLoads] = {}
        self._ports: dict[tuple[str, str], str] = {}

    @property
    def servers(self) -> list[Server]:
        """Returns the servers to show. A router is left out once it has a model to show."""
        parents = {key[:2] for key in self._servers if key[2]}
        return [
            server
            for key, server in self._servers.items()
            if key[2] or key[:2] not in parents or server.log_totals.requests
        ]

    def apply(self, record: rec.Record) -> None:
        if isinstance(record, rec.LogEntries):
            self._read_log(record)
        elif isinstance(record, rec.Reply):
            self._read_reply(record)
        elif isinstance(record, rec.GpuReading):
            self._read_gpus(record)
        elif isinstance(record, rec.HostReading):
            self._read_host(record)
        elif isinstance(record, rec.Status):
            self._set_status(record)
        elif isinstance(record, rec.Tick):
            self._tick(record.time)
        elif isinstance(record, rec.Placement):
            self._place(record)
        elif isinstance(record, rec.LogAxis):
            self.axes[record.group] = record
            for server in self._in_group(record.group):
                server.clock.axis = record
        elif isinstance(record, rec.Mark):
            self._mark(record)
        elif isinstance(record, rec.OfSweep):
            self._read_sweep(record)
        else:
            for server in self._servers.values():
                server.count_from_here()

    def _tick(self, time: float) -> None:
        self.now = time
        self.live = True
        if self._watching_since is None:
            self._watching_since = time
        for (group, _, child), server in self._servers.items():
            server.tick(time)
            server.end_quiet_incidents()
            check_vanished(server)
            router = self.find(group, "") if child else None
            self._hang_watches[server].tick(time, router, self.gpus_of(server), sees_no_gpu=self.uses_no_gpu(server))

    def finish(self) -> None:
        """Settles what still waits for a line, since no more records will come."""
        for server in self._servers.values():
            server.flush()
            server.launches.of_log.speed.retire()
            server.end_quiet_incidents()

    @property
    def by_key(self) -> Mapping[tuple[str, str, str], Server]:
        """Returns every server, by its group, service and child."""
        return self._servers

    def find(self, group: str, child: str) -> Server | None:
        return self._servers.get((group, "", child))

    def server_in_log(self, group: str, service: str, child: str) -> Server | None:
        return self._server(group, service, self._ports.get((group, child), child))

    def gpus_of(self, server: Server) -> list[Gpu]:
        """Returns the GPUs that hold a server's processes or, where that cannot be seen, those that may."""
        beside = self._gpus_beside(server)
        return self._gpu_use[server].among(beside) if beside else []

    def is_on_no_gpu(self, server: Server) -> bool:
        """Whether the server's machine has GPUs, and it is known to use none of them."""
        return bool(self._gpus_beside(server)) and not self.gpus_of(server)

    def uses_no_gpu(self, server: Server) -> bool:
        """Whether it is on none of its machine's GPUs, or the machine has none that we can read."""
        status = self.gpu_status.get("")
        return self.is_on_no_gpu(server) or (status is not None and status.state == "absent")

    def _gpus_beside(self, server: Server) -> list[Gpu]:
        placement = server.placement
        if not self.gpus or placement is None or not (placement.local or placement.rig) or not server.is_live:
            return []
        return [gpu for (rig, _), gpu in self.gpus.items() if rig == placement.rig]

    def _server(self, group: str, service: str, child: str) -> Server | None:
        # The first service in a log is the one that its URL, if any, belongs to.
        if service and self._first_service.setdefault(group, service) == service:
            service = ""
        key = group, service, child
        if key not in self._servers:
            if len(self._servers) >= MAX_SERVERS:
                self.skipped_servers = True
                return None
            self._servers[key] = self._new_server(*key)
        return self._servers[key]

    def _new_server(self, group: str, service: str, child: str) -> Server:
        server = Server(child or service or group, group, self._retention)
        self._gpu_use[server] = GpuUse(server)
        self._hang_watches[server] = HangWatch(server)
        server.ledger.mark = self.marks[-1].label if self.marks else None
        server.clock.axis = self.axes.get(group)
        server.lifecycle.loads_on_demand = bool(child)
        if child:
            loads = self._router_loads.setdefault((group, service), deque(maxlen=MAX_SERVERS))
            server.lifecycle.demand_loads.router = loads
        server.launch.routes.history.from_zero = group in self._listed
        if main := self._servers.get((group, "", "")):
            server.placement = main.placement
            if "log" in main.sources:
                server.sources["log"] = main.sources["log"]
            if service and main.name == group:
                main.name = self._first_service[group]
        return server

    def _in_group(self, group: str) -> list[Server]:
        self._server(group, "", "")
        return [server for key, server in self._servers.items() if key[0] == group]

    def _read_log(self, record: rec.LogEntries) -> None:
        server = None
        last_service = None
        last_child = None
        heard = set()
        for time, service, child, text, event in record.entries:
            if service != last_service or child != last_child:
                if not service and not child and not isinstance(event, ev.Unreadable):
                    self._first_service.setdefault(record.group, "")
                last_service = service
                last_child = child
                server = self.server_in_log(record.group, service, child)
                heard.add(server)
            if server is not None:
                if child and isinstance(event, ev.ChildStarted):
                    self._name_port(record.group, event.port, event.name)
                read_event(server, time, event, text)
                if server.changed:
                    server.changed = False
                    server.end_quiet_incidents()
                    self._on_change(server)
        for server in filter(None, heard):
            caught_up(server)

    def _read_reply(self, reply: rec.Reply) -> None:
        route = ROUTES.get(reply.engine, {}).get(reply.path)
        server = self._server(reply.group, "", reply.child)
        if route is None or server is None:
            return
        try:
            events = route.parse(reply.body)
        except ValueError:
            return
        server.read_reply(reply, events)
        for event in events:
            if isinstance(event, ev.Children):
                # llama-swap lists only what is loaded.
                gone = {key[2] for key in self._servers if key[:2] == (reply.group, "") and not key[2].isdecimal()}
                gone -= {"", *(child.name for child in event.models)}
                for child in (*event.models, *(ev.Child(name, "unloaded", None, False, None) for name in sorted(gone))):
                    self._read_child(reply, child)
                self._listed.add(reply.group)

    def _name_port(self, group: str, port: int, name: str) -> None:
        if 0 <= port < 1 << 16:
            self._ports[group, str(port)] = name

    def _read_child(self, reply: rec.Reply, child: ev.Child) -> None:
        key = reply.group, "", child.name
        if child.port is not None:
            self._name_port(reply.group, child.port, child.name)
            # A log that starts after the model was loaded knows it by its port alone.
            if key not in self._servers and (known := self._servers.pop((reply.group, "", str(child.port)), None)):
                known.name = child.name
                self._servers[key] = known
        unloaded = child.state in ("unloaded", "failed")
        if server := self._servers.get(key) if unloaded else self._server(*key):
            server.read_child(reply.time, child)

    def _set_status(self, status: rec.Status) -> None:
        if status.source == "gpu":
            self.gpu_status[status.group] = status
        elif status.source == rec.WATCH:
            self._change_watch(status)
        elif not status.child and (status.source == "log" or (status.source == "http" and status.state == "down")):
            for server in self._in_group(status.group):
                server.set_status(status)
        elif one := self._server(status.group, "", status.child):
            one.set_status(status)

    def _change_watch(self, status: rec.Status) -> None:
        self._server(status.group, "", status.child)
        for server in self._in_group(status.group):
            read_watch_change(server, status)
        if status.detail == "gpu":
            self.gpu_status.clear()
            for gpu in self.gpus.values():
                gpu.lose_sight()

    def _place(self, placement: rec.Placement) -> None:
        child = self._server(placement.group, "", placement.child) if placement.child else None
        for server in [child] if child else self._in_group(placement.group):
            server.place(placement, is_own=server is (child or self.find(placement.group, "")))
            routes = server.launch.routes
            if routes.history.latest is None and (placement.started_at or 0.0) > (self._watching_since or math.inf):
                routes.expect_from_zero(placement.started_at)

    def _mark(self, mark: rec.Mark) -> None:
        self.marks.append(mark)
        for server in self._servers.values():
            server.set_time(mark.time)
            server.launch.intervals.before_mark = mark.time, server.ledger.mark
            server.ledger.mark = mark.label
            server.note("mark", mark.label)

    def _read_sweep(self, record: rec.OfSweep) -> None:
        if isinstance(record, rec.Sweep):
            self.sweep = SweepLog(record) if record.setups and record.streams and record.depths else None
        elif self.sweep:
            self.sweep.take(record)

    def _read_host(self, reading: rec.HostReading) -> None:
        server = self.find(reading.group, reading.child)
        if not reading.child:
            # A router's reading covers those of its models whose own processes are unknown. Of several, none has it.
            unread = [
                one
                for (group, service, child), one in self._servers.items()
                if (group, service) == (reading.group, "") and child and one.phase != "stopping"
                if not (one.launch.process and one.launch.process.child)
            ]
            server = unread[0] if len(unread) == 1 else server
        if server:
            read_host(server, reading)

    def _find_serving(self, samples: dict[Gpu, GpuSample]) -> set[Gpu]:
        """Returns the cards that a server has worked on since the last reading, and tells each whose work it was."""
        serving: set[Gpu] = set()
        for server in self.servers:
            use = self._gpu_use[server]
            gpus = [gpu for gpu in self.gpus_of(server) if gpu in samples]
            if gpus and use.take_work():
                reached = [gpu for gpu in gpus if use.reaches(samples[gpu])]
                serving.update(reached)
                for gpu in reached:
                    gpu.engine = server.engine
                    gpu.peers = [other for other in reached if other is not gpu]
        return serving

    def _read_gpus(self, reading: rec.GpuReading) -> None:
        samples: dict[Gpu, GpuSample] = {}
        for sample in reading.gpus:
            key = reading.group, sample.key
            if key not in self.gpus and len(self.gpus) < MAX_GPUS:
                self.gpus[key] = Gpu(reading.time, sample, reading.group)
            if gpu := self.gpus.get(key):
                samples[gpu] = sample
        serving = self._find_serving(samples)
        seconds = 0.0
        for gpu, sample in samples.items():
            seconds = reading.time - gpu.time
            gpu.read(reading.time, sample, is_serving=gpu in serving)
        users = {server: self.gpus_of(server) for server in self.servers}
        busy = [gpu for server, gpus in users.items() if server.running for gpu in gpus]
        for server, gpus in users.items():
            if (beside := self._gpus_beside(server)) and all(gpu in samples for gpu in beside):
                self._gpu_use[server].read_holding(beside)
            if gpus and all(gpu.time == reading.time for gpu in gpus):
                alone = all(busy.count(gpu) == 1 for gpu in gpus)
                is_level = 0 < seconds <= MAX_GAP_S
                server.read_gpus(gpus, seconds if alone and is_level else 0.0)
                if is_level:
                    read_gpus_at_work(server, gpus, seconds)
