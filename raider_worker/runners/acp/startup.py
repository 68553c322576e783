"""Starts an outside program with everything that it needs, and opens its session."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import LoopbackAccess, Setup
from raider_worker.runners.acp.loopback import serve_loopback
from raider_worker.runners.acp.mcp_server import serve_tools
from raider_worker.runners.acp.process import running
from raider_worker.runners.acp.proxy import serve_model
from raider_worker.runners.acp.resume import open_session
from raider_worker.runners.acp.sandbox import SANDBOX_NOTE, confined
from raider_worker.runners.acp.session import Session
from raider_worker.system.scratch_folders import scratch_folder


@asynccontextmanager
async def started(context: Context, prompt: str) -> AsyncIterator[Session]:
    job, profile = context.job, context.profile
    prompt += f"\n\n{SANDBOX_NOTE}" if job.settings.sandbox else ""
    async with AsyncExitStack() as stack:
        loopback = await stack.enter_async_context(serve_loopback())
        tools = await stack.enter_async_context(serve_tools(loopback, lambda: context.hall))
        setup = Setup(
            job=job,
            program=context.program,
            directory=context.toolset.directory,
            scratch=stack.enter_context(scratch_folder()),
            environment=os.environ | job.runner_env,
            prompt=prompt,
            model=job.role.model or None,
            effort=job.role.command_effort or job.role.effort,
            access=serve_model(context, loopback) if context.program.uses_key else None,
            tools=LoopbackAccess(f"{tools.url}/mcp", tools.token),
        )
        launch = profile.launch(setup)
        for warning in launch.warnings:
            context.warn(warning)
        start = await stack.enter_async_context(confined(context, setup, loopback.url))
        program = await stack.enter_async_context(running(context, launch, start, loopback.idle_since))
        session = Session(context, program)
        stack.push_async_callback(session.close)
        try:
            await session.initialize()
            servers = [tools.entry(http=session.offers("mcpCapabilities", "http"))]
            params = {"cwd": str(setup.directory), "mcpServers": servers, **launch.session}
            await open_session(context, session, params, "" if launch.has_prompt else prompt)
            await session.choose("model", None if launch.has_model else setup.model, "model")
            await session.choose("thought_level", None if launch.has_effort else setup.effort, "effort")
            await profile.prepare(session, setup)
        except Exception as error:
            raise await program.explain(error) from None
        yield session
