from stoker import progress


def test_a_log_names_the_size_of_weights_that_follow_small_files(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.progress_bar() as report:
        for done, total in [(0, 900), (900, 900), (0, 214_000_000), (5_000_000, 214_000_000)]:
            report("Downloading org/model", done, total)
    assert capsys.readouterr().err == "Downloading org/model\nDownloading org/model (214 MB)\n"
