"""puffer envs"""

from puffer.cli.arguments import Parser
from puffer.envs.building.catalog import default_env, env_names
from puffer.envs.vector.library import EnvLibrary


def main(arguments: list[str]) -> int:
    Parser("envs", "List the bundled envs. A star marks the default.").parse_args(arguments)
    width = max(map(len, env_names()))
    for name in env_names():
        library = EnvLibrary(name)
        spaces = library.configure({}).spaces
        obs = f"{'x'.join(map(str, spaces.obs_shape))} {spaces.obs_dtype}"
        obs = f"{len(spaces.obs_parts)} parts" if spaces.has_parts else obs
        actions = f"{'x'.join(map(str, spaces.action_sizes))} choices"
        if spaces.has_numbers:
            actions = (
                f"{len(spaces.action_sizes)} {'mixed' if spaces.choice_sizes else 'continuous'}"
            )
        mark = "*" if name == default_env() else " "
        print(f"{mark} {name:{width}} {obs:14} {actions:13} {library.core.summary}")
    return 0
