from contextlib import closing
from types import SimpleNamespace

from hall.protocol.requests import WatchEvents
from hall.server.event_watchers import EventWatchers
from hall.server.state_manager import StateManager
from raider_worker.transport.address import hall_folder
from tests.hall.core.driver import submission


async def test_a_client_follows_one_agent_at_a_time_until_it_leaves(tmp_path):
    def watch(peer, **fields):
        watchers.add(SimpleNamespace(peer=peer, reply=lambda _: None), WatchEvents(0, **fields))

    hall_folder(tmp_path).mkdir()
    manager, connected = StateManager(tmp_path), {b"run", b"top"}
    watchers = EventWatchers(manager, SimpleNamespace(is_connected=connected.__contains__))
    with closing(manager.store):
        for lead in "abc":
            manager.apply(submission(lead))
        watch(b"run", lead="a")
        for selected in "abc":
            watch(b"top", shown=selected)
            assert manager.core.followed == {"a", selected}

        connected.remove(b"run")
        watchers.drop_disconnected()
        assert manager.core.followed == {"c"}
