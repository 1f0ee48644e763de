package wire

import "errors"

// MaxSecretBytes is the size of a secret's longest value.
const MaxSecretBytes = 256 << 10

// CheckSecretValue says why a value cannot be a secret's.
func CheckSecretValue(value []byte) error {
	switch {
	case len(value) == 0:
		return errors.New("the secret's value is empty; if it comes from a pipe, the command before it has probably failed")
	case len(value) > MaxSecretBytes:
		return errors.New("the secret's value is over the limit of 256 KiB; keep the file encrypted in a config, and only its key as a secret")
	}
	return nil
}
