package renderer

import "github.com/lockstep-fleet/lockstep/renderer/internal/butane"

// Schema returns a JSON Schema of `variant: lockstep`, for editors. It is made from the types that [Read] goes by, which also
// checks much that a schema cannot.
func Schema() []byte { return butane.JSONSchema() }
