"""Packaging. The shipped configs travel inside the package."""

from pathlib import Path

from setuptools import find_packages, setup

CONFIGS = "trax_rl_ext.gin_configs"

setup(
    name="trax_rl_ext",
    description="Reinforcement learning on JAX, in which networks, losses and metrics are layers.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["trax_rl_ext*"]), CONFIGS, f"{CONFIGS}.bench"],
    py_modules=["trax_rl_command"],
    package_dir={CONFIGS: "gin_configs"},
    package_data={"": ["*.gin", "py.typed"], "trax_rl_ext.workflows.reports": ["assets/*"]},
    entry_points={"console_scripts": ["trax-rl = trax_rl_command:main"]},
    install_requires=[
        "absl-py>=2.1",
        "cloudpickle>=3",
        "filelock>=3.14",
        "fsspec>=2024.6",
        "gin-config>=0.5",
        "gymnasium>=1.2",
        "jax>=0.10",
        "loky>=3.5",
        "numpy>=2",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "platformdirs>=4",
        "psutil>=5.9",
        "scipy>=1.15",
        "tensorboardX>=2.6",
        "tqdm>=4.66",
    ],
    extras_require={
        "atari": ["ale-py>=0.11", "opencv-python-headless"],
        "box2d": ["gymnasium[box2d]"],
        "envpool": ["envpool>=1.2"],
        "gymnax": ["gymnax>=1.0"],
        "minari": ["minari[hdf5]>=0.5.3", "pillow"],
        "mujoco": ["gymnasium[mujoco]"],
        "popgym": ["popgym>=1.0.7"],
        "report": ["jinja2>=3.1", "matplotlib>=3.7", "pandas>=2.2", "plotly>=6"],
        "trax": ["trax==1.4.1"],
        "video": ["imageio", "imageio-ffmpeg", "pygame-ce"],
        "dev": [
            "ale-py>=0.11",
            "build",
            "envpool>=1.2",
            "flax",
            "gym",
            "gymnasium[box2d,mujoco]",
            "hypothesis",
            "imageio",
            "imageio-ffmpeg",
            "import-linter",
            "ipykernel",
            "jinja2",
            "matplotlib",
            "minari[hdf5]>=0.5.3",
            "mypy",
            "nbclient",
            "nbformat",
            "opencv-python-headless",
            "pandas",
            "plotly",
            "popgym>=1.0.7",
            "pytest",
            "pytest-xdist",
            "ruff",
            "seaborn",
            "selenium",
            "tensorboard",
            "types-psutil",
            "types-tqdm",
        ],
    },
    version=next(
        line.split('"')[1]
        for line in Path("trax_rl_ext/__init__.py").read_text(encoding="utf-8").splitlines()
        if line.startswith("__version__")
    ),
)
