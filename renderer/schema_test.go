package renderer_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func validator(t *testing.T) func(document string) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("lockstep.json", must(jsonschema.UnmarshalJSON(bytes.NewReader(renderer.Schema())))); err != nil {
		t.Fatal(err)
	}
	schema := must(compiler.Compile("lockstep.json"))
	return func(document string) error {
		return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(must(yaml.YAMLToJSON([]byte(document)))))))
	}
}

func TestTheSchemaTakesEveryExample(t *testing.T) {
	validate := validator(t)
	documents := []string{nativeSample()}
	for _, pattern := range []string{"../examples/*.yaml", "../examples/*/*.yaml", "../docs/*.md", "../docs/*/*.md", "../README.md"} {
		for _, file := range must(filepath.Glob(pattern)) {
			for _, rest := range strings.Split("\n"+string(must(os.ReadFile(file))), "\nvariant: lockstep")[1:] {
				for _, end := range []string{"\n```", "\n---", "\nEND", "\nEOF"} {
					rest, _, _ = strings.Cut(rest, end)
				}
				documents = append(documents, "variant: lockstep"+rest)
			}
		}
	}
	if len(documents) < 3 {
		t.Errorf("only %d examples were found", len(documents))
	}
	for _, document := range documents {
		if err := validate(document); err != nil {
			t.Errorf("%v\nin\n%s", err, document)
		}
	}
}

func TestTheSchemaRefusesWrongKeysAndShapes(t *testing.T) {
	validate := validator(t)
	for body, finding := range nativeFindings {
		shape := strings.Contains(finding, "unknown key") || strings.Contains(finding, "did you mean") || strings.Contains(finding, " a list")
		if shape && validate(native("a", body)) == nil {
			t.Errorf("the schema takes %s", body)
		}
	}
	for _, document := range []string{"{variant: fcos, version: 1.0.0}", "{variant: lockstep}", native("a", "metadata: {}"), native("a", files("{mode: 1}"))} {
		if validate(document) == nil {
			t.Errorf("the schema takes %s", document)
		}
	}
}
