package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
)

// must is for errors that only a mistake in this package can cause, and that any test would meet.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return strings.Join(c.allowed, "|") }

func (c choice[T]) Set(s string) error {
	if !slices.Contains(c.allowed, s) {
		return fmt.Errorf("use one of: %s", strings.Join(c.allowed, ", "))
	}
	*c.value = T(s)
	return nil
}

func choiceFlag[T ~string](cmd *cobra.Command, value *T, name, short, usage string, allowed ...T) {
	c := choice[T]{value: value}
	for _, word := range allowed {
		c.allowed = append(c.allowed, string(word))
	}
	cmd.Flags().VarP(c, name, short, usage)
	must(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp)))
}

// duration is a flag that takes a length of time, and no negative one.
type duration struct{ value *time.Duration }

func (duration) Type() string { return "DURATION" }

func (d duration) String() string {
	if *d.value == 0 {
		return "0"
	}
	return strings.Replace(d.value.String(), "h0m0s", "h", 1)
}

func (d duration) Set(s string) error {
	value, err := time.ParseDuration(s)
	if err != nil || value < 0 {
		return errors.New("write a length of time with its unit, such as 90s, 10m or 48h")
	}
	*d.value = value
	return nil
}

func durationFlag(cmd *cobra.Command, value *time.Duration, name, usage string) {
	cmd.Flags().Var(duration{value}, name, usage)
	must(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
}

// parseLabel reads K=V.
func parseLabel(s string) (key, value string, err error) {
	key, value, ok := strings.Cut(s, "=")
	if !ok {
		return "", "", usageError(fmt.Sprintf("%q is not a label; write KEY=VALUE, or KEY= for an empty value", s))
	}
	if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(faults) > 0 {
		fault, _, _ := strings.Cut(faults[0], " (e.g.")
		return "", "", usageError(fmt.Sprintf("%q is not a label: %s", s, fault))
	}
	return key, value, nil
}

func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, err := parseLabel(pair)
		if err != nil {
			return nil, err
		}
		if earlier, ok := labels[key]; ok && earlier != value {
			return nil, usageError(fmt.Sprintf("the label %s is given two values; keep one", key))
		}
		labels[key] = value
	}
	return labels, nil
}
