import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Creates ACLs. Arguments: BROKERS USER RIGHT..., where a right is such as "read topic events". */
public class Grant {
    public static void main(String[] args) throws Exception {
        List<AclBinding> bindings = new ArrayList<>();
        for (String right : List.of(args).subList(2, args.length)) {
            String[] words = right.split(" ");
            var resource = new ResourcePattern(ResourceType.fromString(words[1]), words[2], PatternType.LITERAL);
            var operation = AclOperation.fromString(words[0]);
            var entry = new AccessControlEntry("User:" + args[1], "*", operation, AclPermissionType.ALLOW);
            bindings.add(new AclBinding(resource, entry));
        }
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            admin.createAcls(bindings).all().get();
            // The controller answers before the broker knows.
            for (AclBinding binding : bindings) {
                while (admin.describeAcls(binding.toFilter()).values().get().isEmpty()) {
                    Thread.sleep(20);
                }
            }
        }
    }
}
