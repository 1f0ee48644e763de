package command

import (
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
)

// format is the value of --output. The zero value is text for people.
type format string

const (
	formatJSON     format = "json"
	formatYAML     format = "yaml"
	formatWide     format = "wide"
	formatName     format = "name"
	formatIgnition format = "ignition"
	formatMarkdown format = "markdown"
)

// structured says whether the format is the API's own data.
func (f format) structured() bool { return f == formatJSON || f == formatYAML }

// outputFlag offers JSON, YAML and the other formats given.
func outputFlag(cmd *cobra.Command, value *format, others ...format) {
	choiceFlag(cmd, value, "output", "o", "output format", append([]format{formatJSON, formatYAML}, others...)...)
}

func (a *app) encode(f format, m proto.Message) error {
	document, err := show.Marshal(m)
	if err != nil {
		return err
	}
	return a.document(f, document)
}

// document prints JSON, as YAML if that is the format.
func (a *app) document(f format, document []byte) error {
	convert := show.JSON
	if f == formatYAML {
		convert = show.YAML
	}
	out, err := convert(document)
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(out)
	return err
}

// table prints a table, or says what to do about its being empty.
func (a *app) table(t show.Table, empty string) {
	if len(t.Rows) == 0 {
		a.note(empty)
	}
	t.Write(a.stdout)
}
