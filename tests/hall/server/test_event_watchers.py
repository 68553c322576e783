from contextlib import closing
from types import SimpleNamespace

from hall.core import events
from hall.protocol.requests import WatchEvents
from hall.server.event_watchers import EventWatchers
from hall.server.state_manager import StateManager
from raider_worker.transport.address import hall_folder
from tests.hall.core.driver import CRASH, submission


async def test_an_agent_is_followed_from_a_clients_first_request_until_its_end(tmp_path):
    hall_folder(tmp_path).mkdir()
    manager = StateManager(tmp_path)
    watchers = EventWatchers(manager, SimpleNamespace(is_connected=lambda _: True))
    with closing(manager.store):
        for lead in ("watched", "other"):
            manager.apply(submission(lead))
        watchers.add(SimpleNamespace(peer=b"client", reply=lambda _: None), WatchEvents(0, "watched", None))
        watchers.drop_disconnected()
        assert manager.core.followed == {"watched"}

        manager.apply(events.WorkerExited(manager.core.live["watched"], CRASH))
        watchers.drop_disconnected()
        assert not manager.core.followed
