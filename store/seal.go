package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

const keySize = 32

// sealer encrypts values, and hides blobs' digests, with which a short secret could be guessed.
type sealer struct {
	aead    cipher.AEAD
	nameKey []byte
}

// Sealer encrypts values with one key. Unseal needs the same label as Seal had.
type Sealer interface {
	Seal(label string, value []byte) []byte
	Unseal(label string, sealed []byte) ([]byte, error)
}

// Seal encrypts a value with the store's key.
func (s *Store) Seal(label string, value []byte) []byte { return s.sealer.Seal(label, value) }

// Unseal decrypts what Seal returned.
func (s *Store) Unseal(label string, sealed []byte) ([]byte, error) {
	return s.sealer.Unseal(label, sealed)
}

func (s *sealer) Seal(label string, value []byte) []byte {
	return s.aead.Seal(nil, nil, value, []byte(label))
}

func (s *sealer) Unseal(label string, sealed []byte) ([]byte, error) {
	value, err := s.aead.Open(nil, nil, sealed, []byte(label))
	if err != nil {
		return nil, fmt.Errorf("unsealing %s: it is damaged, or was sealed with another key", label)
	}
	return value, nil
}

func (s *sealer) name(of string) string {
	mac := hmac.New(sha256.New, s.nameKey)
	mac.Write([]byte(of))
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

func (s *sealer) check() string { return s.name("key check") }

var errNotAKey = errors.New("is not a seal key, which is 64 hex digits")

func loadSealer(path string) (*sealer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the seal key: %w", err)
	}
	digits, err := text.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", path, errNotAKey, err)
	}
	secret, err := hex.DecodeString(string(bytes.TrimSpace(digits)))
	if err != nil || len(secret) != keySize {
		return nil, fmt.Errorf("%s %w; use the fleet's seal.key, or for a new fleet `openssl rand -hex 32`", path, errNotAKey)
	}
	keys, err := hkdf.Key(sha256.New, secret, nil, "lockstep store", 2*keySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(keys[:keySize])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sealer{aead: aead, nameKey: keys[keySize:]}, err
}

func copyKeyFile(from, to string) error {
	key, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return disk.Write(to, key, 0o600)
}

// createKeyFile makes a key unless there is one. Of two servers that race, both end up with the winner's.
func createKeyFile(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	secret := make([]byte, keySize)
	_, _ = rand.Read(secret) // It never fails.
	err := disk.Create(path, []byte(hex.EncodeToString(secret)+"\n"), 0o600)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("creating the seal key: %w", err)
	}
	return nil
}
