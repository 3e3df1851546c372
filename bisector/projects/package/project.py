"""The two projects of this folder."""

from bisector.projects.package.one_package import PackageProject
from bisector.projects.package.two_environments import EnvironmentsProject

__all__ = ["EnvironmentsProject", "PackageProject"]
