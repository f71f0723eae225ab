package batchfile

import (
	"cmp"
	"fmt"
	"io"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Side is one of two batches to compare.
type Side struct {
	Batch   *runnelv1.Batch
	Results Results
}

// CompareOptions say what [Compare] does beyond counting.
type CompareOptions struct {
	Expected string    // the input's column that has the right answers; empty for no accuracy
	Field    string    // the field of an answer to check against it, such as "address.city"
	First    int       // how many differences to return
	Out      io.Writer // if not nil, every difference is written to it
	Format   Format    // of Out
}

// Compare joins two batches by custom_id. It keeps no answers in memory but those of the first differences.
// It returns an *UnknownNameError for a mistake in Expected or Field.
func Compare(a, b Side, opts CompareOptions) (*Comparison, error) {
	c := &comparer{
		Comparison: Comparison{
			A:        figuresOf(a.Batch),
			B:        figuresOf(b.Batch),
			Fields:   map[string]int{},
			First:    []Difference{},
			Warnings: []string{},
		},
		opts:    opts,
		columns: [2][]string{a.Batch.GetSpec().GetColumns(), b.Batch.GetSpec().GetColumns()},
	}
	if opts.Expected != "" {
		c.grader = &grader{column: opts.Expected, field: opts.Field}
		c.A.Accuracy = &Accuracy{}
		c.B.Accuracy = &Accuracy{}
		if err := c.grader.checkColumn(c.columns[0], c.columns[1]); err != nil {
			return nil, err
		}
	}
	if opts.Out != nil {
		var err error
		c.rows, err = newDifferenceTable(opts.Out, opts.Format, c.columns[0], c.grader != nil)
		if err != nil {
			return nil, err
		}
		defer c.rows.close()
	}
	if err := join(a.Results, b.Results, c.add); err != nil {
		return nil, err
	}
	if err := c.finish(); err != nil {
		return nil, err
	}
	return &c.Comparison, nil
}

// comparer builds a Comparison row by row.
type comparer struct {
	Comparison
	opts    CompareOptions
	columns [2][]string
	grader  *grader          // nil without an expected column
	rows    *differenceTable // nil without Out
	// misjoined counts the rows with other inputs that were joined by their numbers.
	misjoined int
}

// add takes a joined row. One of its results may be nil.
func (c *comparer) add(a, b *runnelv1.BatchResult) error {
	items := [2]*joinedItem{{result: a}, {result: b}}
	for i, figures := range []*BatchFigures{&c.A, &c.B} {
		if result := items[i].result; result != nil {
			items[i].inputs = inputCells(result, c.columns[i])
			figures.add(result)
		}
	}
	if a != nil && b != nil {
		c.InBoth++
		c.checkInputs(items[0], items[1])
	}
	if c.grader != nil {
		c.grader.grade(items, [2]*Accuracy{c.A.Accuracy, c.B.Accuracy})
	}
	difference := c.classify(a, b)
	if difference.Kind == "" {
		return nil
	}
	difference.CustomID = cmp.Or(a, b).GetCustomId()
	difference.A = outcomeOf(items[0])
	difference.B = outcomeOf(items[1])
	if len(c.First) < c.opts.First {
		c.First = append(c.First, difference)
	}
	if c.rows == nil {
		return nil
	}
	return c.rows.add(items, difference)
}

func (c *comparer) checkInputs(a, b *joinedItem) {
	if haveOtherInputs(a, b, c.opts.Expected) {
		c.OtherInputs++
		if a.isNumbered() || b.isNumbered() {
			c.misjoined++
		}
	}
}

// classify counts a row, and returns the kind and the fields of its difference. The kind is empty if there is none.
func (c *comparer) classify(a, b *runnelv1.BatchResult) Difference {
	switch {
	case b == nil:
		c.OnlyInA++
		return Difference{Kind: OnlyInA}
	case a == nil:
		c.OnlyInB++
		return Difference{Kind: OnlyInB}
	case !hasAnswer(a) && !hasAnswer(b):
		c.Unanswered++
		return Difference{}
	case !hasAnswer(b):
		c.AnsweredInA++
		return Difference{Kind: AnsweredInA}
	case !hasAnswer(a):
		c.AnsweredInB++
		return Difference{Kind: AnsweredInB}
	case a.GetOutput() == b.GetOutput():
		c.Same++
		return Difference{}
	}
	answerA := answerOf(a)
	answerB := answerOf(b)
	if sameValue(answerA, answerB, identical) {
		c.Same++
		return Difference{}
	}
	c.Different++
	fields := differingFields(answerA, answerB, "", 0)
	for _, field := range fields {
		if c.Fields[field.Name] > 0 || len(c.Fields) < maxColumns {
			c.Fields[field.Name]++
		}
	}
	return Difference{Kind: DifferentAnswers, Fields: fields}
}

func (c *comparer) finish() error {
	c.A.setMedian()
	c.B.setMedian()
	if c.InBoth == 0 {
		c.warn("The batches have no custom_id in common.")
	}
	if c.misjoined > 0 {
		c.warn("The inputs differ in %d of %d rows that were joined, and their custom_id is the row's number. "+
			"If the files differ in their rows or order, unrelated rows are compared: "+
			"give both files a column custom_id.", c.misjoined, c.InBoth)
	}
	if c.grader != nil {
		if err := c.grader.unknownName(); err != nil {
			return err
		}
		c.warnOfGrades()
	}
	if c.rows == nil {
		return nil
	}
	err := c.rows.finish(c.rows.header())
	c.Warnings = append(c.Warnings, c.rows.notes...)
	return err
}

func (c *comparer) warnOfGrades() {
	if n := c.grader.conflicts; n > 0 {
		c.warn("The column %q differs between the batches in %d of %d rows. Each batch is checked against its own.",
			c.opts.Expected, n, c.InBoth)
	}
	if n := c.grader.unpicked; n > 0 {
		c.warn("%d of %d answers count as wrong because they have several fields, and none is named %q. "+
			"Choose one with --field.", n, c.grader.answers, c.opts.Expected)
	}
}

func (c *comparer) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}
