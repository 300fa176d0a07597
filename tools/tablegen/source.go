package main

import (
	"encoding/json"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	apiModule        = "k8s.io/api"
	machineryModule  = "k8s.io/apimachinery"
	aggregatorModule = "k8s.io/kube-aggregator"
	metaPackage      = machineryModule + "/pkg/apis/meta/v1"
)

// A release is the source of one version of the Kubernetes modules.
type release struct {
	modules  map[string]string // module path to directory
	packages map[string]*goPackage
}

type goPackage struct {
	path  string
	group string
	types map[string]*goType
}

// A goType is one type declaration.
type goType struct {
	pkg        *goPackage
	file       *ast.File
	name       string
	expr       ast.Expr
	doc        *ast.CommentGroup
	customJSON bool
	protobuf   bool
}

func (t *goType) id() string { return t.pkg.path + "." + t.name }

func download(version string) *release {
	r := &release{modules: map[string]string{}, packages: map[string]*goPackage{}}
	for _, module := range []string{apiModule, machineryModule, aggregatorModule} {
		command := exec.Command("go", "mod", "download", "-json", module+"@"+version)
		command.Stderr = os.Stderr
		out, err := command.Output()
		if err != nil {
			log.Fatalf("downloading %s@%s: %v\n%s", module, version, err, out)
		}
		var info struct{ Dir string }
		check(json.Unmarshal(out, &info))
		r.modules[module] = info.Dir
	}
	return r
}

// apiPackages returns the package of every group and version.
func (r *release) apiPackages() []*goPackage {
	var found []*goPackage
	for module, pattern := range map[string]string{apiModule: "*/v*", aggregatorModule: "pkg/apis/*/v*"} {
		files, err := filepath.Glob(filepath.Join(r.modules[module], pattern, "register.go"))
		check(err)
		for _, file := range files {
			dir := strings.TrimPrefix(filepath.Dir(file), r.modules[module])
			found = append(found, r.load(module+filepath.ToSlash(dir)))
		}
	}
	return found
}

func (r *release) load(importPath string) *goPackage {
	if pkg := r.packages[importPath]; pkg != nil {
		return pkg
	}
	var dir string
	for module, root := range r.modules {
		if rest, ok := strings.CutPrefix(importPath, module+"/"); ok {
			dir = filepath.Join(root, rest)
		}
	}
	if dir == "" {
		log.Fatalf("%s is outside the Kubernetes modules", importPath)
	}
	listing, err := build.ImportDir(dir, 0)
	check(err)

	pkg := &goPackage{path: importPath, types: map[string]*goType{}}
	methods := map[string]bool{}
	for _, name := range listing.GoFiles {
		mode := parser.ParseComments | parser.SkipObjectResolution
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, name), nil, mode)
		check(err)
		var doc *ast.CommentGroup
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.GenDecl:
				doc = node.Doc
			case *ast.TypeSpec:
				pkg.types[node.Name.Name] = &goType{pkg: pkg, file: file, name: node.Name.Name, expr: node.Type, doc: doc}
			case *ast.ValueSpec:
				if node.Names[0].Name == "GroupName" {
					pkg.group = unquote(node.Values[0].(*ast.BasicLit))
				}
			case *ast.FuncDecl:
				if node.Recv != nil {
					if receiver, ok := dereference(node.Recv.List[0].Type).(*ast.Ident); ok {
						methods[receiver.Name+"."+node.Name.Name] = true
					}
				}
				return false
			}
			return true
		})
	}
	for name, t := range pkg.types {
		t.customJSON = methods[name+".MarshalJSON"]
		t.protobuf = methods[name+".Unmarshal"]
	}
	r.packages[importPath] = pkg
	return pkg
}

// lookup finds the declaration that expr names within scope, or nil if expr
// is predeclared or is not a name.
func (r *release) lookup(scope *goType, expr ast.Expr) *goType {
	switch expr := expr.(type) {
	case *ast.Ident:
		return scope.pkg.types[expr.Name]
	case *ast.SelectorExpr:
		for _, spec := range scope.file.Imports {
			name := path.Base(unquote(spec.Path))
			if spec.Name != nil {
				name = spec.Name.Name
			}
			if name == expr.X.(*ast.Ident).Name {
				return r.load(unquote(spec.Path)).types[expr.Sel.Name]
			}
		}
	}
	return nil
}

func dereference(expr ast.Expr) ast.Expr {
	if star, ok := expr.(*ast.StarExpr); ok {
		return star.X
	}
	return expr
}

func unquote(literal *ast.BasicLit) string {
	text, err := strconv.Unquote(literal.Value)
	check(err)
	return text
}
