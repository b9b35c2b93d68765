import pytest


@pytest.fixture
def model(vscode):
    return vscode.model


@pytest.fixture
def project(vscode):
    return vscode.project
