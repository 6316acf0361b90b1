"""Records the prompts that the tests of Ollama's chat formats expect.

    python tools/make_ollama_goldens.py path/to/ollama path/to/llama.cpp

Go templates are run by Go's own text/template, so `go` must be on the PATH. The formats that Stoker has
itself are recorded from their publishers' templates, of which those two sources have copies.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jinja2

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from text.templates import ollama_cases as cases  # noqa: E402

PROGRAM = """package main

import (
	"encoding/json"
	"os"
	"strings"
	"text/template"
)

type Arguments map[string]any

func (a Arguments) String() string { return asJson(a) }

type Property struct{ Description string }

type Values struct {
	System            string
	Think, IsThinkSet bool
	Messages          []struct {
		Role, Content string
		Thinking      string `json:"reasoning_content"`
		ToolCalls     []struct {
			Function struct {
				Name      string
				Arguments Arguments
			}
		} `json:"tool_calls"`
	}
	Tools []struct {
		Function struct {
			Name       string
			Parameters struct {
				Required   []string
				Properties map[string]Property
			}
		}
	}
}

func asJson(value any) string {
	text, err := json.Marshal(value)
	check(err)
	return string(text)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	var jobs map[string]struct {
		Source string
		Values Values
	}
	check(json.NewDecoder(os.Stdin).Decode(&jobs))
	prompts := map[string]string{}
	for name, job := range jobs {
		var prompt strings.Builder
		parsed, err := template.New("").Funcs(template.FuncMap{"json": asJson}).Parse(job.Source)
		check(err)
		check(parsed.Execute(&prompt, job.Values))
		prompts[name] = prompt.String()
	}
	check(json.NewEncoder(os.Stdout).Encode(prompts))
}
"""


def by_go() -> dict[str, str]:
    jobs = {}
    for name, asked in cases.CONVERSATIONS.items():
        system = "".join(each["content"] for each in asked["messages"] if each["role"] == "system")
        values = asked | {"System": system, "IsThinkSet": True, "Think": asked.get("enable_thinking", True)}
        jobs[f"go {name}"] = {"Source": cases.GO_TEMPLATE, "Values": values}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.go").write_text(PROGRAM)
        return json.loads(
            subprocess.check_output(["go", "run", "main.go"], cwd=folder, input=json.dumps(jobs).encode())
        )


def by_publishers(ollama: Path, llama_cpp: Path) -> dict[str, str]:
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    copies = llama_cpp / "models" / "templates"
    paths = {
        "gemma4-large": copies / "google-gemma-4-31B-it.jinja",
        "gemma4-small": ollama / "model" / "renderers" / "testdata" / "gemma4_e2b_chat_template.jinja2",
        "harmony": copies / "openai-gpt-oss-120b.jinja",
        "lfm2": copies / "LFM2.5-Instruct.jinja",
        "qwen3.5": copies / "Qwen3.5-4B.jinja",
    }
    common = {"add_generation_prompt": True, "bos_token": "<s>", "strftime_now": cases.DAY.strftime}
    prompts = {}
    for renderer, names in cases.BUILT_IN.items():
        template = environment.from_string(paths[renderer].read_text("utf-8"))
        for name in names:
            asked = cases.CONVERSATIONS[name]
            messages = [
                each | ({"thinking": each["reasoning_content"]} if "reasoning_content" in each else {})
                for each in asked["messages"]
            ]
            prompts[f"{renderer} {name}"] = template.render(asked | common | {"messages": messages})
    return prompts


if __name__ == "__main__":
    sources = [Path(argument).resolve() for argument in sys.argv[1:]]
    recorded = by_go() | by_publishers(*sources)
    cases.GOLDEN.write_text(json.dumps(recorded, indent=0, ensure_ascii=False) + "\n", "utf-8")
